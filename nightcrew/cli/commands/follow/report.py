"""Show a run's results: what is done, what is not and why, the cost, and what to do next."""

from typing import Annotated

from typer import Option

from nightcrew.cli.arguments import Json, RunId
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, show
from nightcrew.views.document import as_markdown
from nightcrew.views.report.report import report
from nightcrew.views.status import view_run


def command(
    id: RunId,
    markdown: Annotated[bool, Option("--markdown", help="Print Markdown.")] = False,
    as_json: Json = False,
) -> None:
    session = Session()
    page = report(session.journal, run := session.journal.run(id), session.home)
    session.warn_if_down(run)
    if as_json:
        view = view_run(run, session.home).model_dump(mode="json")
        print_json(view | {"markdown": as_markdown(page)})
    elif markdown:
        print(as_markdown(page), end="")
    else:
        show(page)
