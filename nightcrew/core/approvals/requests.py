"""Opening and closing requests: the parts that every kind shares."""

from collections.abc import Iterable

from nightcrew.core.approvals.commands import Reject
from nightcrew.core.limits.budgets import describe_top_up
from nightcrew.core.state.events import (
    Event,
    RequestClosed,
    RequestKind,
    RequestOpened,
    TaskBlocked,
    TaskDeclined,
    TaskShelved,
)
from nightcrew.core.state.run import Request, Run
from nightcrew.core.state.task import Task
from nightcrew.core.values import digest


def new_request(
    run: Run, about: RequestKind, task: str | None, subject: str, summary: str, content: object = ""
) -> RequestOpened:
    """Its id covers the run, the task, the kind, the content and its place among the requests."""
    id = digest(run.id, run.started, task, about, summary, content, len(run.requests), length=10)
    return RequestOpened(id=id, about=about, task=task, subject=subject, summary=summary)


def withdrawn(requests: Iterable[RequestOpened], reason: str, by: str | None = None) -> list[Event]:
    return [RequestClosed(id=r.id, answer="withdrawn", by=by, reason=reason) for r in requests]


def block(run: Run, task: Task, request: RequestOpened) -> list[Event]:
    """Make the task wait on this request, or on an open one with the same subject."""
    for other in run.open_requests:
        if other.subject == request.subject:
            return [TaskBlocked(task=task.id, request=other.id)]
    return [request, TaskBlocked(task=task.id, request=request.id)]


def approved(request: RequestOpened, by: str | None) -> RequestClosed:
    return RequestClosed(id=request.id, answer="approved", by=by)


def declined(run: Run, request: RequestOpened, reject: Reject) -> list[Event]:
    """Each task that waits on the request saves its partial work, and is then shelved."""
    reason = f"{request.summary} {reject.by} declined to go on: {reject.reason}"
    waiting = (task for task in run.tasks.values() if task.request == request.id)
    return [TaskDeclined(task=task.id, reason=reason) for task in waiting]


def shelved(request: RequestOpened, reject: Reject) -> list[Event]:
    reason = f"Rejected for good by {reject.by}: {reject.reason}"
    return [TaskShelved(task=str(request.task), reason=reason)]


def answer_detail(request: Request) -> str:
    """The amount that its answer added, or the reason that was given."""
    if not request.closed:
        return ""
    if request.added and request.closed.answer == "approved":
        return f"{describe_top_up(request.added)} more"
    return request.closed.reason
