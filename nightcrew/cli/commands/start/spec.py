"""Check the settings, and print the JSON input that `run` would give the `Run` workflow."""

from typer import echo

from nightcrew.cli.arguments import Brief, Config, Issues, Json, Labels, Tasks
from nightcrew.cli.begin_run import backlog_of, read_settings
from nightcrew.cli.terminal import warn
from nightcrew.doctor.preflight import special_spaces


def command(
    brief: Brief = None,
    config: Config = None,
    tasks: Tasks = None,
    issue: Issues = None,
    label: Labels = None,
    as_json: Json = True,
) -> None:
    loaded = read_settings(config, brief, backlog_of(brief, tasks, issue, label))
    warn(*map(str, special_spaces(loaded.settings)))
    echo(loaded.json.encode())  # JSON is UTF-8, whatever the locale.
