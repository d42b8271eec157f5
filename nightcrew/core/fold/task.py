"""Applying an event to one task. Each part sees the task as it was, and returns its new self."""

from nightcrew.core.fold import (
    agents,
    attempts,
    checks,
    delivery,
    files,
    following,
    lifecycle,
    questions,
    steering,
    usage,
)
from nightcrew.core.state import events as e
from nightcrew.core.state.task import Task

_FLAGS_KEPT = 20


def apply_to_task(task: Task, event: e.TaskEvent, t: float) -> Task:
    return lifecycle.apply(task, event, t).but(
        files=files.apply(task, event),
        agents=agents.apply(task, event),
        checks=checks.apply(task, event, t),
        delivery=delivery.apply(task, event),
        following=following.apply(task, event, t),
        steering=steering.apply(task, event),
        questions=questions.apply(task, event),
        findings=_findings(task, event),
        attempts=attempts.apply(task, event),
        usage=usage.apply(task, event),
        spent=task.spent + event.spend if isinstance(event, e.StepFact) else task.spent,
        flags=_flags(task, event),
    )


def _findings(task: Task, event: e.TaskEvent) -> dict[str, str]:
    if isinstance(event, e.FindingPassedOn):
        return task.findings | {event.source: event.text}
    return task.findings


def _flags(task: Task, event: e.TaskEvent) -> tuple[str, ...]:
    match event:
        case e.TaskFlagged():
            return (*task.flags, event.flag)[-_FLAGS_KEPT:]
        case e.Joined():
            return (*task.flags, *event.work.findings)
        case _:
            return task.flags
