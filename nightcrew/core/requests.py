"""Asking a person."""

from nightcrew.core.budgets import account, describe_shortfall
from nightcrew.core.events import (
    Event,
    RequestKind,
    RequestOpened,
    Shortfall,
    TaskBlocked,
    TaskDeclined,
)
from nightcrew.core.state import Run, Task
from nightcrew.core.values import digest


def ask_about_provider(run: Run, task: Task, error: str) -> list[Event]:
    return _block(run, task, _request(run, "provider", None, "provider", error))


def ask_for_budget(
    run: Run, task: Task, day: str, shortfalls: tuple[Shortfall, ...]
) -> list[Event]:
    """Block the task on its widest shortfall, which is the one that others will share."""
    widest = shortfalls[-1]
    subject = account(widest.scope, task.id, day)
    shared = tuple(short for short in shortfalls if short.scope == widest.scope)
    summary = " ".join(map(describe_shortfall, shared))
    if subject in run.declined:
        return [TaskDeclined(task=task.id, reason=f"{summary} More was declined.")]
    owner = task.id if widest.scope == "task" else None
    request = _request(run, "budget", owner, subject, summary)
    return _block(run, task, request.but(shortfalls=shared))


def _request(
    run: Run, about: RequestKind, task: str | None, subject: str, summary: str
) -> RequestOpened:
    id = digest(run.id, run.started, task, about, summary, len(run.requests), length=10)
    return RequestOpened(id=id, about=about, task=task, subject=subject, summary=summary)


def _block(run: Run, task: Task, request: RequestOpened) -> list[Event]:
    for other in run.open_requests:
        if other.subject == request.subject:
            return [TaskBlocked(task=task.id, request=other.id)]
    return [request, TaskBlocked(task=task.id, request=request.id)]
