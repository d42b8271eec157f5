"""How to point at a run: in a command line, and in the web page's paths, which hold no token."""

import shlex

from nightcrew.core.names import safe_name
from nightcrew.core.state.run import Run


def run_argument(run: Run) -> str:
    return shlex.quote(run.id)


def run_path(run: str) -> str:
    return f"/runs/{safe_name(run)}"


def task_path(run: str, task: str) -> str:
    return f"{run_path(run)}/tasks/{task}"


def request_path(request: str) -> str:
    return f"/inbox/{request}"
