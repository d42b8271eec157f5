"""Mistakes that `typed_copies` must find. If it stops, mypy reports these ignores as unused."""

from nightcrew.core.state.task import Task


def mistakes(task: Task) -> None:
    task.but(reasn="misspelt")  # type: ignore[call-arg]
    task.but(phase="no such phase")  # type: ignore[arg-type]
