"""What happens next, and the small plans that pass through Temporal.

Workflows branch on these plans alone, so a change to the fold never breaks a replay.
"""

from itertools import chain, islice

from nightcrew.core.approvals.gate import next_delivery
from nightcrew.core.planning.dependencies import pending_for_dependencies
from nightcrew.core.planning.effects import pending_for_effects
from nightcrew.core.planning.tester import is_ready_to_join, wants_tester
from nightcrew.core.state.events import StepKind
from nightcrew.core.state.run import Run, RunStatus
from nightcrew.core.state.task import Task
from nightcrew.core.tools.mcp import servers_to_list
from nightcrew.core.values import TolerantValue

_SUITES = 5
"""The most test runs in one step: the change, the base, the base's tests and the tester's tests
against the change, and the change's tests against the base."""
CHECK_PASSES = 3
"""The most times that the checks run on one copy, for their formatters to settle."""


class TaskRef(TolerantValue):
    run: str
    task: str


class Step(TaskRef):
    key: str
    """`conversation.turn.step`. Once it has an outcome, the task has moved on to another key."""
    does: StepKind
    label: str
    seconds: float
    """The longest that it may take by its own timeouts."""
    host: str | None = None
    """Where the task's workspace is, if hosts share the journal."""


class Preview(TolerantValue):
    command: str
    result: str


class JobResult(TolerantValue):
    did: Preview | None = None
    wait: float = 0
    """Seconds to wait before the next background job of its kind."""


class TaskPlan(TolerantValue):
    did: Preview | None = None
    """The step that has just ended, for whoever reads the history."""
    step: Step | None
    """None when the task has ended, needs a person, or is paused."""
    wait: float = 0
    """Seconds to wait before the step."""
    merging: bool = False
    """Whether the task is in the merge queue."""
    news: bool = False
    """There is a request or a long wait, of which `Run` must tell people. It restarts the task."""
    history_events: int

    def on(self, host: str | None) -> "TaskPlan":
        return self.but(step=self.step.but(host=host)) if self.step else self


class Searchable(TolerantValue):
    """What a run can be found by in Temporal."""

    repository: str
    status: RunStatus
    needs_person: bool


class RunPlan(TolerantValue):
    ready: tuple[str, ...]
    """The tasks that should be at work now."""
    concurrency: int
    merging: str | None
    """The one approved task whose turn it is to be merged. It needs no slot."""
    effect: str | None
    notices: bool
    curfew_in: float | None
    finished: bool
    history_events: int
    details: str
    """Markdown for the Temporal web UI."""
    searchable: Searchable | None = None
    """None if the server lacks the search attributes."""
    polling: str | None = None
    """Set while pull requests are to be polled. See `following.polling_key`."""


def host_queue(queue: str, host: str) -> str:
    return f"{queue}@{host}"


def next_step(run: Run, task: Task) -> Step | None:
    does = task.attempts.current.does if task.attempts.current else _next_kind(run, task)
    if does is None:
        return None
    conversation, timeouts = task.conversation, run.settings.timeouts
    turn, name, label = task.agents.turns + 1, str(does), str(does)
    seconds = timeouts.setup  # Any step may find that it must rebuild its workspace.
    checks = CHECK_PASSES * len(run.settings.check)
    checking = checks and timeouts.setup + checks * max(timeouts.test)
    match does:
        case "model" | "compact":
            label, seconds = f"{task.role}: {does}", timeouts.model
        case "tool":
            name = f"tool{conversation.answered + 1}"
            label = f"{task.role}: {conversation.calls[conversation.answered]}"
            seconds += timeouts.setup + timeouts.turn + 2 * checking
        case "test":
            turn, name = task.agents.turns, f"test{task.checks.test_runs + 1}"
            seconds += _SUITES * (timeouts.setup + max(timeouts.test)) + 3 * checking
            seconds *= len(task.delivery.batch.changes) if task.delivery.batch else 1
        case "prepare" | "sync":
            turn, seconds = task.agents.turns, 3 * timeouts.setup + max(timeouts.test) + checking
        case "connect":
            turn, seconds = task.agents.turns, len(run.settings.mcp) * timeouts.command
        case "deliver" | "bank" | "merge" | "propose" | "join":
            turn = task.agents.turns
    number = conversation.number or task.agents.conversations + 1
    key = task.attempts.current.step if task.attempts.current else f"{number}.{turn}.{name}"
    label = f"{task.id}@{turn} {label}"
    return Step(run=run.id, task=task.id, key=key, does=does, label=label, seconds=seconds)


def _next_kind(run: Run, task: Task) -> StepKind | None:
    if not task.active or run.stopped or task.dropped:
        return None
    if task.declined_at:
        return "bank"
    if task.conversation.mid_turn:
        return "tool"
    if run.awaited(task) or wants_tester(run, task):
        return None
    if _is_merging(run, task):
        if merging_task(run) != task.id:
            return None
    elif run.paused and not (task.approved and task.phase == "delivering"):
        return None
    match task.phase:
        case "setup":
            return "prepare"
        case "coding" | "reviewing" if servers_to_list(run, task):
            return "connect"
        case "coding" | "reviewing":
            return "compact" if is_full(run, task) and task.conversation.reply else "model"
        case "testing":
            return "join" if is_ready_to_join(run, task) else "test"
        case "syncing":
            return "sync"
        case "delivering":
            return next_delivery(run, task)


def _is_merging(run: Run, task: Task) -> bool:
    on_its_way = task.active and task.phase in ("delivering", "syncing", "testing")
    merges = run.settings.deliver == "merge"
    return on_its_way and task.approved and merges and not run.awaited(task)


def merge_queue(run: Run) -> list[Task]:
    """The approved tasks, in order of approval. Only the first takes steps.

    One that comes back from the shelf with an older approval waits for the step in flight, and for
    the batch that is under way.
    """

    def place(task: Task) -> tuple[bool, bool, bool, int]:
        delivery = task.delivery
        assert delivery.approval
        idle = task.attempts.current is None
        return idle, not delivery.batch, not delivery.sent_in, delivery.approval.seq

    approved = (task for task in run.tasks.values() if task.delivery.approval)
    return sorted((task for task in approved if _is_merging(run, task)), key=place)


def merging_task(run: Run) -> str | None:
    return next((task.id for task in merge_queue(run)), None)


def is_full(run: Run, task: Task) -> bool:
    """Whether the conversation has outgrown the model's context."""
    conversation = task.conversation
    return conversation.overflows > 0 or conversation.tokens > run.pins.context_cap(task.role)


def plan_for(run: Run, task: Task, now: float, wait: float = 0) -> TaskPlan:
    return TaskPlan(
        step=next_step(run, task),
        wait=max(wait, task.attempts.retry.retry_at - now, 0),
        merging=_is_merging(run, task),
        history_events=run.settings.limits.history_events,
    )


def _has_work(run: Run, task: Task) -> bool:
    return task.attempts.current is not None or _next_kind(run, task) is not None


def ready_tasks(run: Run) -> tuple[str, ...]:
    """Up to `concurrency` tasks with work to do, those that have begun first, and their testers."""
    merging = merging_task(run)

    def streams(task: Task) -> list[str]:
        both = filter(None, [task, run.tester_of(task)])
        return [one.id for one in both if one.id != merging and _has_work(run, one)]

    tasks = sorted(run.backlog, key=lambda task: task.status != "working")
    ready = islice(filter(None, map(streams, tasks)), run.settings.limits.concurrency)
    return tuple(chain.from_iterable(ready))


def ready_merge(run: Run) -> str | None:
    merging = merging_task(run)
    return merging if merging and _has_work(run, run.tasks[merging]) else None


def ready_effect(run: Run) -> str | None:
    """An approved effect goes ahead in a paused run, but not in a stopped one."""
    return effect.spec.name if (effect := run.effect_in_hand) and not run.stopped else None


def is_idle(run: Run) -> bool:
    """Whether nothing more will happen without a person."""
    busy = ready_tasks(run) or ready_merge(run) or ready_effect(run) or run.notices
    # A task that is `after` another is skipped or requeued only when `Run` next asks for a plan.
    idle = (t for t in run.tasks.values() if (t.spec.after or t.writes_tests) and not t.active)
    unsettled = run.status in ("parked", "following") and any(
        pending_for_dependencies(run, task) for task in idle
    )
    unsettled |= run.over and not (
        run.finished or run.stopped or (run.open_pulls and run.announced_end)
    )
    return run.status != "running" and not (busy or unsettled) and not pending_for_effects(run)
