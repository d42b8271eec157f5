"""Run a worker in the foreground. After SIGTERM or Ctrl-C, another worker continues its tasks."""

import os
from typing import Annotated, Any

from typer import Option

from nightcrew.service.embedded.control import worker_command
from nightcrew.service.worker import options


def _option(name: str) -> Any:
    text = options.HELP[name]
    return Option(metavar=options.metavar(name), envvar=options.variable(name), help=text)


def command(
    limits: Annotated[str | None, _option("limits")] = None,
    health: Annotated[str | None, _option("health")] = None,
    metrics: Annotated[str | None, _option("metrics")] = None,
    log_format: Annotated[str | None, _option("log-format")] = None,
) -> None:
    given = {"limits": limits, "health": health, "metrics": metrics, "log-format": log_format}
    argv = worker_command(*(f"--{k}={v}" for k, v in given.items() if v is not None))
    os.execv(argv[0], argv)
