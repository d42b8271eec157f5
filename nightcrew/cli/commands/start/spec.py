"""Check the settings, and print the JSON input that `run` would give the `Run` workflow."""

from typer import echo

from nightcrew.cli.arguments import Again, Base, Brief, Config, Issues, Json, Labels, Model, Tasks
from nightcrew.cli.begin_run import backlog_of, leave_out_done, read_settings
from nightcrew.cli.terminal import warn
from nightcrew.core.errors import BadInput
from nightcrew.doctor.preflight import special_spaces
from nightcrew.intake.overrides import overrides_of


def command(
    brief: Brief = None,
    config: Config = None,
    tasks: Tasks = None,
    issue: Issues = None,
    label: Labels = None,
    again: Again = False,
    base: Base = None,
    model: Model = None,
    as_json: Json = True,
) -> None:
    backlog, overrides = backlog_of(brief, tasks, issue, label), overrides_of(base, model)
    loaded, done = leave_out_done(read_settings(config, brief, backlog, overrides), again)
    if done and not loaded.settings.tasks:
        raise BadInput("Every task is done, so there is no run to describe.")
    warn(*map(str, special_spaces(loaded.settings)))
    echo(loaded.json.encode())  # JSON is UTF-8, whatever the locale.
