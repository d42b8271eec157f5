"""The part of the fold that gives a fork its past: a task's files and conversations, no more."""

from nightcrew.core.errors import UnreadableJournal
from nightcrew.core.fold import lifecycle, usage
from nightcrew.core.fold.task import apply_to_task
from nightcrew.core.limits.spend import Spend
from nightcrew.core.state import events as e
from nightcrew.core.state.agents import StallState
from nightcrew.core.state.following import Following
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Delivery, RetryState, Task


def apply_to_fork(run: Run, event: e.ForkEvent) -> Run:
    task = _apply(run.tasks[event.task], event, run.updated)
    task = task.but(spent=Spend(), attempts=task.attempts.but(failed=0))
    fork = event if isinstance(event, e.RunForked) else run.fork
    return run.but(tasks=run.tasks | {task.id: task}, fork=fork)


def _apply(task: Task, event: e.Event, t: float) -> Task:
    match event:
        case e.Inherited():
            return _apply(task, event.event, event.at)
        case e.MessageAmended():
            old = task.agents.conversation_of(event.role)
            messages = list(old.messages)
            messages[event.position] = event.message
            new = old.but(messages=tuple(messages), unmeasured=old.unmeasured + event.growth)
            return task.but(agents=task.agents.with_conversation(event.role, new))
        case e.BriefAmended():
            agents = task.agents.with_note("coder", "new_brief")
            return task.but(agents=agents, steering=task.steering.but(pending=True))
        case e.RunForked():
            return _detached(task)
        case _ if isinstance(event, e.TaskEvent):
            return apply_to_task(task, event, t)
        case _:
            raise UnreadableJournal(f"A fork cannot inherit an event `{event.kind}`.")


def _detached(task: Task) -> Task:
    """It has delivered nothing, has nobody's approval, and its limits begin anew."""
    start, agents = task.files.start, task.agents
    if start and start.footing:  # It stays on the work that it found, whatever becomes of that.
        start = start.but(footing=start.footing.but(follows={}))
    return lifecycle.after_fork(task).but(
        files=task.files.but(start=start),
        delivery=Delivery(),
        following=Following(feedback=task.following.feedback),
        questions=tuple(
            q.but(answer=None, granted=False) if q.granted else q for q in task.questions
        ),
        attempts=task.attempts.but(current=None, retry=RetryState()),
        usage=usage.fresh(task, task.phase),
        agents=agents.but(
            coder=agents.coder.but(stall=StallState(), refused_by=()),
            reviewer=agents.reviewer.but(stall=StallState(), refused_by=()),
        ),
    )
