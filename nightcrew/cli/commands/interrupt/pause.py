"""Pause a run. Each task finishes its current turn first."""

from nightcrew.cli.arguments import By, Json, RunId
from nightcrew.cli.send_command import send_command


def command(run: RunId, by: By = None, as_json: Json = False) -> None:
    send_command(run, "pause", as_json, by=by)
