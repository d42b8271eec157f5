"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

RunId = Annotated[str, Argument(metavar="RUN", help="The run's id.")]
TaskId = Annotated[str, Argument(metavar="TASK", help="The task's id.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Config = Annotated[
    Path | None, Option(metavar="FILE", help="The settings. Default: nightcrew.toml.")
]
Reload = Annotated[bool, Option("--reload-config", help="Take up the settings file as it is now.")]
By = Annotated[str | None, Option(metavar="NAME", help="The name to record. Default: your login.")]
