"""Which tasks a night takes, given the runs before it, and which of two nights may work."""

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
    """The run and the id of each task that a paused night never began, and must now drop."""


def choose(
    backlog: Sequence[TaskSettings], earlier: Iterable[Run], in_base: Callable[[Run, Task], bool]
) -> Choice:
    """The `earlier` runs come newest first."""
    specs, pasts = {spec.id: spec for spec in backlog}, _pasts(backlog, earlier)
    choice, landed = Choice(), dict[str, bool]()

    def is_lacking(id: str) -> bool:
        if id in choice.left_out and id not in landed:
            past = pasts.get(id)
            landed[id] = past is not None and past[1].status == "done" and in_base(*past)
        return id in choice.left_out and not landed[id]

    for id in TopologicalSorter({spec.id: spec.after for spec in backlog}).static_order():
        past = pasts.get(id)
        if past and not _is_free(*past):
            choice.left_out[id] = f"It is {_standing(past[1])} in run {past[0].id}."
        elif lacking := list(filter(is_lacking, specs[id].after)):
            choice.left_out[id] = f"It is after {listed(lacking)}, whose work is not in the base."
        elif past and not past[1].ended:
            choice.taken_over.append((past[0].id, past[1].id))
    for spec in backlog:
        if spec.id not in choice.left_out:
            after = tuple(id for id in spec.after if id not in choice.left_out)
            choice.tasks.append(spec.but(after=after) if spec.after else spec)
    return choice


def _pasts(backlog: Sequence[TaskSettings], earlier: Iterable[Run]) -> dict[str, tuple[Run, Task]]:
    """A task is known by its brief, and among those that share one, by its id.

    The latest run to hold it decides, unless that one never got to it and an older one did.
    """
    ids = defaultdict[str, list[str]](list)
    for spec in backlog:
        ids[spec.brief].append(spec.id)
    pasts: dict[str, tuple[Run, Task]] = {}
    for run in earlier:
        for task in run.backlog:
            alike, got_to = (
                ids[task.spec.brief],
                task.status != "skipped" and task.attempts.count > 0,
            )
            for id in [task.id] if task.id in alike else alike:
                if id not in pasts or (got_to and _is_free(*pasts[id])):
                    pasts[id] = run, task
    return pasts


def _is_free(run: Run, task: Task) -> bool:
    """Whether no run will get to the task, though nobody has decided against it."""
    # Not by its status: a task is queued again by `retry`, and working while it gives way.
    if task.active and not task.attempts.count and not task.steering.messages:
        return run.schedule is not None and run.status == "paused"
    return task.status == "skipped" and task.skipped_for is not None


def _standing(task: Task) -> str:
    return {"working": "under way", "skipped": "dropped"}.get(task.status, task.status)


def is_in_flight(run: Run) -> bool:
    return not run.stopped and run.mid_step


def active_run(nights: Iterable[Run]) -> Run | None:
    return next((run for run in nights if run.status == "running" or is_in_flight(run)), None)


def run_to_wait_for(run: Run, nights: Iterable[Run]) -> Run | None:
    """The other night that `run` must wait for.

    An earlier one works again only on a person's word, so it goes first, once the steps that are
    in flight have ended.
    """
    for other in nights:
        earlier = other.started < run.started and other.status == "running"
        if other.id != run.id and (earlier or is_in_flight(other)):
            return other
    return None
