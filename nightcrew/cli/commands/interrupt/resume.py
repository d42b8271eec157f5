"""Continue a paused or stopped run, and let its waiting tasks try again."""

from nightcrew.cli.arguments import By, Config, Json, Model, Reload, RunId
from nightcrew.cli.send_command import send_command


def command(
    run: RunId,
    reload: Reload = False,
    config: Config = None,
    model: Model = None,
    by: By = None,
    as_json: Json = False,
) -> None:
    send_command(run, "resume", as_json, reload, config, model, by=by)
