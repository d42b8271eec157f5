"""Show who decided what, when, and on which evidence."""

from typing import Annotated

from typer import Argument

from nightcrew.cli.arguments import Json
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, say
from nightcrew.core.text import printable
from nightcrew.views.report.audit import audit, describe_entry


def command(
    run: Annotated[str | None, Argument(help="The run's id. Default: every run.")] = None,
    as_json: Json = False,
) -> None:
    journal = Session().journal
    ids = journal.run_ids() if run is None else [run]
    entries = sorted((e for id in ids for e in audit(journal, journal.run(id))), key=lambda e: e.t)
    if as_json:
        print_json(entries)
    elif entries:
        print(printable("\n".join(map(describe_entry, entries))))
    else:
        say("Nobody has decided anything.")
