"""The web page's URL paths. None of them holds a token."""

from nightcrew.core.names import safe_name


def run_path(run: str) -> str:
    return f"/runs/{safe_name(run)}"


def task_path(run: str, task: str) -> str:
    return f"{run_path(run)}/tasks/{task}"


def request_path(request: str) -> str:
    return f"/inbox/{request}"
