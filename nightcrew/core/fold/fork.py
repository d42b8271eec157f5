"""The part of the fold that gives a fork its past: a task's files and conversations, no more."""

from nightcrew.core.errors import UnreadableJournal
from nightcrew.core.fold.conversations import replace_conversation, with_note
from nightcrew.core.fold.task import apply_to_task
from nightcrew.core.limits.spend import Spend
from nightcrew.core.state import events as e
from nightcrew.core.state.run import Note, RetryState, Run, StallState, Task


def apply_to_fork(run: Run, event: e.ForkEvent) -> Run:
    task = _apply(run.tasks[event.task], event, run.updated).but(spent=Spend(), failed_attempts=0)
    fork = event if isinstance(event, e.RunForked) else run.fork
    return run.but(tasks=run.tasks | {task.id: task}, fork=fork)


def _apply(task: Task, event: e.Event, t: float) -> Task:
    match event:
        case e.Inherited():
            return _apply(task, event.event, event.at)
        case e.MessageAmended():
            old = task.conversation_of(event.role)
            messages = list(old.messages)
            messages[event.position] = event.message
            new = old.but(messages=tuple(messages), unmeasured=old.unmeasured + event.growth)
            return replace_conversation(task, event.role, new)
        case e.BriefAmended():
            return with_note(task, "coder", Note(prompt="new_brief")).but(steered=True)
        case e.RunForked():
            return _set_free(task)
        case _ if isinstance(event, e.TaskEvent):
            return apply_to_task(task, event, t)
        case _:
            raise UnreadableJournal(f"A fork cannot inherit an event `{event.kind}`.")


def _set_free(task: Task) -> Task:
    """It has delivered nothing, has nobody's approval, and its limits begin anew."""
    start = task.start
    if start and start.footing:  # It stays on the work that it found, whatever becomes of that.
        start = start.but(footing=start.footing.but(follows={}))
    return task.but(
        start=start,
        status="queued",
        reason=None,
        request=None,
        held=None,
        dropped=None,
        approval=None,
        excused=None,
        branch=None,
        commit=None,
        tip=None,
        on_branch=None,
        released=(),
        banked=None,
        merged=None,
        merged_files=(),
        pull_request=None,
        attempt=None,
        tries=RetryState(),
        shift=task.fresh_usage,
        coder=task.coder.but(watch=StallState()),
        reviewer=task.reviewer.but(watch=StallState()),
    )
