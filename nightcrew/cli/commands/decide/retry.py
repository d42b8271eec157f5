"""Continue a shelved or dropped task from where it stopped. TASK can also be a failed effect."""

from typing import Annotated

from typer import Argument, Option

from nightcrew.cli.arguments import By, Config, Json, Model, Reload, RunId, refuse_together
from nightcrew.cli.send_command import send_command
from nightcrew.core.errors import BadInput


def command(
    run: RunId,
    task: Annotated[str | None, Argument(metavar="TASK", help="The task's id.")] = None,
    every: Annotated[bool, Option("--all", help="Retry every shelved task.")] = False,
    reload: Reload = False,
    config: Config = None,
    model: Model = None,
    by: By = None,
    as_json: Json = False,
) -> None:
    refuse_together("--all", every, {"TASK": task is not None})
    if task is None and not every:
        raise BadInput("Name the TASK to retry, or give --all for every shelved task.")
    send_command(run, "retry", as_json, reload, config, model, task=task, all=every or None, by=by)
