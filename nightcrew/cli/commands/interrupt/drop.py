"""Skip a task until `retry`, keeping its work. For a done one, stop following its pull request."""

from nightcrew.cli.arguments import By, Json, RunId, TaskId
from nightcrew.cli.send_command import send_command


def command(run: RunId, task: TaskId, by: By = None, as_json: Json = False) -> None:
    send_command(run, "drop", as_json, task=task, by=by)
