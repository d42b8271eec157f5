"""Which tasks a scheduled run takes, and which run of a schedule may work now."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from nightcrew.core.settings import TaskSettings
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import listed


@dataclass
class Choice:
    tasks: list[TaskSettings] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    taken_over: list[tuple[str, str]] = field(default_factory=list)
    """The run and the id of each task that a paused run never began, and must now drop."""


def choose(
    backlog: Sequence[TaskSettings], earlier: Iterable[Run], in_base: Callable[[Run, Task], bool]
) -> Choice:
    """The `earlier` runs come newest first."""
    specs, previous = {spec.id: spec for spec in backlog}, _previous_tasks(backlog, earlier)
    choice, landed = Choice(), dict[str, bool]()

    def is_lacking(id: str) -> bool:
        if id in choice.left_out and id not in landed:
            past = previous.get(id)
            status = past and past[1].status
            landed[id] = status == "answered" or bool(past and status == "done" and in_base(*past))
        return id in choice.left_out and not landed[id]

    for id in TopologicalSorter({spec.id: spec.after for spec in backlog}).static_order():
        past = previous.get(id)
        if past and not _is_available(*past):
            choice.left_out[id] = f"It is {_status_in_words(past[1])} in run {past[0].id}."
        elif lacking := list(filter(is_lacking, specs[id].after)):
            choice.left_out[id] = f"It is after {listed(lacking)}, whose work is not in the base."
        elif past and not past[1].ended:
            choice.taken_over.append((past[0].id, past[1].id))
    for spec in backlog:
        if spec.id not in choice.left_out:
            after = tuple(id for id in spec.after if id not in choice.left_out)
            choice.tasks.append(spec.but(after=after) if spec.after else spec)
    return choice


def _previous_tasks(
    backlog: Sequence[TaskSettings], earlier: Iterable[Run]
) -> dict[str, tuple[Run, Task]]:
    """The run that had each task before. Tasks match by brief, and among equal briefs by id.

    The latest run to hold it decides, unless that one never attempted it and an older one did.
    """
    ids = defaultdict[str, list[str]](list)
    for spec in backlog:
        ids[spec.brief].append(spec.id)
    previous: dict[str, tuple[Run, Task]] = {}
    for run in earlier:
        for task in run.backlog:
            alike = ids[task.spec.brief]
            attempted = task.status != "skipped" and task.attempts.count > 0
            for id in [task.id] if task.id in alike else alike:
                if id not in previous or (attempted and _is_available(*previous[id])):
                    previous[id] = run, task
    return previous


def _is_available(run: Run, task: Task) -> bool:
    """Whether no run will get to the task, though nobody has decided against it."""
    # Its status cannot tell: `retry` queues a task again, and one that is held is working.
    if task.active and not task.attempts.count and not task.steering.messages:
        return run.schedule is not None and run.status == "paused"
    return task.status == "skipped" and task.skipped_for is not None


def _status_in_words(task: Task) -> str:
    return {"working": "under way", "skipped": "dropped"}.get(task.status, task.status)


def _is_in_flight(run: Run) -> bool:
    return not run.stopped and run.mid_step


def active_run(runs: Iterable[Run]) -> Run | None:
    return next((run for run in runs if run.status == "running" or _is_in_flight(run)), None)


def run_to_wait_for(run: Run, runs: Iterable[Run]) -> Run | None:
    """The other run of the schedule that `run` must wait for.

    An earlier run works again only because a person told it to, so it goes first, once the steps
    that are in flight have ended.
    """
    for other in runs:
        earlier = other.started < run.started and other.status == "running"
        if other.id != run.id and (earlier or _is_in_flight(other)):
            return other
    return None
