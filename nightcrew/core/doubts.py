"""What a person should know before they trust a task's latest submission."""

from nightcrew.core.state import Task


def doubts(task: Task) -> tuple[str, ...]:
    return task.flags
