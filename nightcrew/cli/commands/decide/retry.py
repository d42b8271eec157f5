"""Continue a shelved or dropped task from where it stopped. TASK can also be a failed effect."""

from nightcrew.cli.arguments import By, Config, Json, Reload, RunId, TaskId
from nightcrew.cli.send_command import send_command


def command(
    run: RunId,
    task: TaskId,
    reload: Reload = False,
    config: Config = None,
    by: By = None,
    as_json: Json = False,
) -> None:
    send_command(run, "retry", as_json, reload, config, task=task, by=by)
