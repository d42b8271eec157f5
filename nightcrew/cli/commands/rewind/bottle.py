"""Save one task's recording to a file that `replay` can run on any machine."""

from pathlib import Path
from typing import Annotated

from typer import Argument

from nightcrew.cli.arguments import Json, RunId, TaskId
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, say
from nightcrew.core.approvals.decisions import find_task
from nightcrew.rewind.bottle_contents import fill_bottle
from nightcrew.rewind.bottles import write_bottle
from nightcrew.workspace.secrets import secrets_of


def command(
    id: RunId,
    task: TaskId,
    file: Annotated[Path, Argument(metavar="FILE", help="Where to write it, as JSON.")],
    as_json: Json = False,
) -> None:
    session = Session()
    run = session.journal.run(id)
    run.check_unpruned("bottled")
    secrets = secrets_of(run.pins, session.variables_of(id))
    filled = fill_bottle(session.journal, run, find_task(run, task), secrets)
    size = write_bottle(file, filled)
    say(f"Wrote {file}, in which {filled.ending}")
    say("Secrets are masked, but your code is in it. Read it before you share it.", "dim")
    if as_json:
        print_json({"run": id, "task": task, "file": str(file.absolute()), "bytes": size})
