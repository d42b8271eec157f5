"""Asking a person."""

from collections.abc import Iterable

from nightcrew.core.limits.budgets import account, describe_shortfall, describe_top_up
from nightcrew.core.state.events import (
    Event,
    RequestClosed,
    RequestKind,
    RequestOpened,
    TaskBlocked,
    TaskDeclined,
)
from nightcrew.core.state.evidence import Shortfall
from nightcrew.core.state.run import Request, Run
from nightcrew.core.state.task import Task
from nightcrew.core.values import digest


def ask_about_provider(run: Run, task: Task, error: str) -> list[Event]:
    return block(run, task, new_request(run, "provider", None, "provider", error))


def ask_for_budget(
    run: Run, task: Task, day: str, shortfalls: tuple[Shortfall, ...]
) -> list[Event]:
    """Block the task on its widest shortfall, which is the one that others will share."""
    widest = shortfalls[-1]
    subject = account(widest.scope, task.spec.id, day)
    shared = tuple(short for short in shortfalls if short.scope == widest.scope)
    summary = " ".join(map(describe_shortfall, shared))
    if subject in run.declined:
        return [TaskDeclined(task=task.id, reason=f"{summary} More was declined.")]
    owner = task.spec.id if widest.scope == "task" else None
    request = new_request(run, "budget", owner, subject, summary)
    return block(run, task, request.but(shortfalls=shared))


def new_request(
    run: Run, about: RequestKind, task: str | None, subject: str, summary: str, content: object = ""
) -> RequestOpened:
    """Its id covers the run, the task, the kind, the content and its place among the requests."""
    id = digest(run.id, run.started, task, about, summary, content, len(run.requests), length=10)
    return RequestOpened(id=id, about=about, task=task, subject=subject, summary=summary)


def withdrawn(requests: Iterable[RequestOpened], reason: str, by: str | None = None) -> list[Event]:
    return [RequestClosed(id=r.id, answer="withdrawn", by=by, reason=reason) for r in requests]


def block(run: Run, task: Task, request: RequestOpened) -> list[Event]:
    for other in run.open_requests:
        if other.subject == request.subject:
            return [TaskBlocked(task=task.id, request=other.id)]
    return [request, TaskBlocked(task=task.id, request=request.id)]


def answer_detail(request: Request) -> str:
    """The amount that its answer added, or the reason that was given."""
    if not request.closed:
        return ""
    if request.added and request.closed.answer == "approved":
        return f"{describe_top_up(request.added)} more"
    return request.closed.reason
