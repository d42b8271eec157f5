"""What happens next, and the small pictures of it that pass through Temporal.

Workflows branch on these pictures alone, so a change to the fold never breaks a replay.
"""

from itertools import islice

from nightcrew.core.events import StepKind
from nightcrew.core.state import Run, Task
from nightcrew.core.values import Value


class TaskRef(Value):
    run: str
    task: str


class Step(TaskRef):
    key: str
    """`conversation.turn.step`. Once it has an outcome, the task has moved on to another key."""
    does: StepKind
    label: str
    seconds: float
    """The longest that it may take by its own timeouts."""


class TaskPicture(Value):
    step: Step | None
    """None when the task has ended, needs a person, or must rest."""
    wait: float = 0
    history_events: int


class RunPicture(Value):
    seq: int
    ready: tuple[str, ...]
    """The tasks that should be at work now."""
    concurrency: int
    curfew_in: float | None
    finished: bool
    history_events: int
    details: str
    """Markdown for the Temporal web UI."""


def next_step(run: Run, task: Task) -> Step | None:
    does = task.attempt.does if task.attempt else _next_kind(run, task)
    if does is None:
        return None
    conversation, timeouts = task.conversation, run.settings.timeouts
    turn, name, label = task.turns + 1, str(does), str(does)
    seconds = timeouts.setup  # Any step may find that it must rebuild its workspace.
    match does:
        case "model" | "compact":
            label, seconds = f"{task.role}: {does}", timeouts.model
        case "tool":
            name = f"tool{conversation.answered + 1}"
            label = f"{task.role}: {conversation.calls[conversation.answered]}"
            seconds += timeouts.setup + timeouts.turn
        case "test":
            turn, name, seconds = (
                task.turns,
                f"test{task.test_runs + 1}",
                seconds + max(timeouts.test),
            )
        case "prepare" | "deliver" | "bank":
            turn = task.turns
    number = conversation.number or task.conversations + 1
    key = task.attempt.step if task.attempt else f"{number}.{turn}.{name}"
    label = f"{task.id}@{turn} {label}"
    return Step(run=run.id, task=task.id, key=key, does=does, label=label, seconds=seconds)


def _next_kind(run: Run, task: Task) -> StepKind | None:
    if not task.active:
        return None
    if task.declined_at:
        return "bank"
    if task.conversation.mid_turn:
        return "tool"
    if run.paused:
        return None
    match task.phase:
        case "setup":
            return "prepare"
        case "coding" | "reviewing":
            return "compact" if is_full(run, task) and task.conversation.reply else "model"
        case "testing":
            return "test"
        case "delivering":
            return "deliver"


def is_full(run: Run, task: Task) -> bool:
    conversation = task.conversation
    return conversation.overflows > 0 or conversation.tokens > run.pins.context_cap(task.role)


def task_picture(run: Run, task: Task, now: float, wait: float = 0) -> TaskPicture:
    return TaskPicture(
        step=next_step(run, task),
        wait=max(wait, task.tries.retry_at - now, 0),
        history_events=run.settings.limits.history_events,
    )


def _has_work(run: Run, task: Task) -> bool:
    return task.attempt is not None or _next_kind(run, task) is not None


def ready_tasks(run: Run) -> tuple[str, ...]:
    """Up to `concurrency` tasks with work to do, those that have begun first."""
    tasks = sorted(run.tasks.values(), key=lambda task: task.status != "working")
    ready = (task.id for task in tasks if _has_work(run, task))
    return tuple(islice(ready, run.settings.limits.concurrency))


def at_rest(run: Run) -> bool:
    """Whether nothing more will happen unless a person says so."""
    return run.status != "running" and not ready_tasks(run)
