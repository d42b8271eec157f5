"""Which tasks earlier runs had, which a scheduled run takes, and which run may work now."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from graphlib import TopologicalSorter

from nightcrew.core.schedules.chores import Chores, is_replaceable, status_in_words
from nightcrew.core.settings import TaskSettings
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import listed

Copy = tuple[Run, Task]
"""A task of the backlog, as an earlier run has it."""


@dataclass
class Choice:
    tasks: list[TaskSettings] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    taken_over: list[tuple[str, str]] = field(default_factory=list)
    """The run and the id of each task that the new run replaces, and that must now be dropped."""


def choose(
    backlog: Sequence[TaskSettings],
    earlier: Iterable[Run],
    in_base: Callable[[Run, Task], bool],
    chores: Chores | None = None,
) -> Choice:
    """The `earlier` runs come newest first."""
    specs = {spec.id: spec for spec in backlog}
    copies = copies_of(backlog, earlier, chores.schedule if chores else None)
    previous = {id: _deciding(found) for id, found in copies.items() if found}
    choice, landed = Choice(), dict[str, bool]()

    def is_lacking(id: str) -> bool:
        if id in choice.left_out and id not in landed:
            past = previous.get(id)
            status = past and past[1].status
            landed[id] = status == "answered" or bool(past and status == "done" and in_base(*past))
        return id in choice.left_out and not landed[id]

    for id in TopologicalSorter({spec.id: spec.after for spec in backlog}).static_order():
        held = [copy for copy in copies[id] if not _is_available(*copy)]
        if chores and (why := chores.why_not_now(specs[id], held)):
            choice.left_out[id] = why
        elif not chores and (past := previous.get(id)) and not _is_available(*past):
            choice.left_out[id] = f"It is {status_in_words(past[1])} in run {past[0].id}."
        elif lacking := list(filter(is_lacking, specs[id].after)):
            choice.left_out[id] = f"It is after {listed(lacking)}, whose work is not in the base."
        elif chores:
            replaced = (c for c in copies[id] if not c[1].ended or is_replaceable(*c))
            choice.taken_over += [(run.id, task.id) for run, task in replaced]
        elif (past := previous.get(id)) and not past[1].ended:
            choice.taken_over.append((past[0].id, past[1].id))
    for spec in backlog:
        if spec.id not in choice.left_out:
            after = tuple(id for id in spec.after if id not in choice.left_out)
            choice.tasks.append(spec.but(after=after) if spec.after else spec)
    return choice


def copies_of(
    backlog: Sequence[TaskSettings], earlier: Iterable[Run], schedule: str | None = None
) -> dict[str, list[Copy]]:
    """Tasks match by brief, and among equal briefs by id. In `schedule`'s runs, the id will do."""
    ids = defaultdict[str, list[str]](list)
    for spec in backlog:
        ids[spec.brief].append(spec.id)
    copies: dict[str, list[Copy]] = {spec.id: [] for spec in backlog}
    for run in earlier:
        for task in run.backlog:
            alike = ids[task.spec.brief]
            reworded = schedule and run.schedule == schedule and task.id in copies and not alike
            for id in [task.id] if task.id in alike or reworded else alike:
                copies[id].append((run, task))
    return copies


def _deciding(copies: Sequence[Copy]) -> Copy:
    """The latest, unless that one was never attempted and an older one was."""
    deciding = copies[0]
    for run, task in copies[1:]:
        if task.status != "skipped" and task.attempts.count > 0 and _is_available(*deciding):
            deciding = run, task
    return deciding


def _is_available(run: Run, task: Task) -> bool:
    """Whether no run will get to the task, though nobody has decided against it."""
    # Its status cannot tell: `retry` queues a task again, and one that is held is working.
    if task.active and not task.attempts.count and not task.steering.messages:
        return run.schedule is not None and run.status == "paused"
    return task.status == "skipped" and task.skipped_for is not None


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
