"""Add a task to a run, even one that has finished."""

from typing import Annotated

from typer import Argument, Option

from nightcrew.cli.arguments import By, Json, RunId
from nightcrew.cli.send_command import send_command


def command(
    run: RunId,
    brief: Annotated[str, Argument(help="What to do.")],
    id: Annotated[
        str | None, Option(metavar="TASK", help="The task's id. Default: the brief's first words.")
    ] = None,
    after: Annotated[
        list[str] | None, Option(metavar="TASK", help="Wait for this task, and build on its work.")
    ] = None,
    by: By = None,
    as_json: Json = False,
) -> None:
    send_command(run, "add", as_json, id=id, brief=brief, after=after, by=by)
