"""The order in which a run's conflicting changes need the least rework."""

from dataclasses import dataclass, field
from typing import NamedTuple

from nightcrew.core.planning.dependencies import ancestors
from nightcrew.core.state.events import RequestOpened
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import listed
from nightcrew.host.home import Home
from nightcrew.journal.store import Journal
from nightcrew.views.conflicts.pairs import conflicting_pairs
from nightcrew.views.merged_by_hand import landings_of


class Rival(NamedTuple):
    task: str
    files: list[str]
    merged: bool


@dataclass(frozen=True)
class Conflicts:
    """Each key is a task whose change has yet to reach the base."""

    rivals: dict[str, list[Rival]] = field(default_factory=dict)
    unchecked: dict[str, list[str]] = field(default_factory=dict)
    """The tasks that share a file with it, where git could not be asked."""
    first: list[str] = field(default_factory=list)
    """These go in as they are, in this order."""
    later: list[str] = field(default_factory=list)
    """These then need rework, or stand on one that does."""

    def rank(self, task: str | None) -> int:
        """A key for a stable sort, which moves only the later ones."""
        return self.later.index(task) + 1 if task in self.later else 0

    def rank_of(self, request: RequestOpened) -> int:
        return self.rank(request.task) if request.round else 0

    def label_of(self, request: RequestOpened) -> str:
        return self.label(request.task) if request.round else ""

    def label(self, task: str | None) -> str:
        """A few words for a row of a list. Empty if the task has no conflict."""
        if not (rivals := self.rivals.get(task or "")):
            return ""
        names = listed([rival.task + " (merged)" * rival.merged for rival in rivals], 3)
        if all(rival.merged for rival in rivals):
            return f"conflicts with {names}"
        return f"conflicts with {names}: take this one {'first' if task in self.first else 'later'}"


def conflicts_of(home: Home, journal: Journal, run: Run) -> Conflicts:
    tasks = [task for task in run.backlog if task.accepted]
    merged = {task.id: task.delivery.merged for task in tasks if task.delivery.merged}
    if len(tasks) < 2 or len(merged) == len(tasks):
        return Conflicts()
    landings = landings_of(home, journal, run)
    merged |= {id: landing.commit for id, landing in landings.items() if landing.commit}
    gone = {id for id, landing in landings.items() if landing.outcome in ("closed", "reverted")}
    tasks = [task for task in tasks if task.id not in gone]
    rivals: dict[str, list[Rival]] = {}
    unchecked: dict[str, list[str]] = {}
    for pair in conflicting_pairs(home, journal, run, tasks, merged):
        for own, other in ((pair.a, pair.b), (pair.b, pair.a)):
            if own not in merged and pair.decided:
                rivals.setdefault(own, []).append(Rival(other, pair.files, other in merged))
            elif own not in merged:
                unchecked.setdefault(own, []).append(other)
    waiting = {task.id: task for task in tasks if task.id not in merged}
    return Conflicts(rivals, unchecked, *_order(run, waiting, rivals) if rivals else ([], []))


def _order(
    run: Run, waiting: dict[str, Task], rivals: dict[str, list[Rival]]
) -> tuple[list[str], list[str]]:
    """Each time, take the change that sends the fewest others back, and else the largest."""
    under = {id: waiting.keys() & ancestors(run, task) for id, task in waiting.items()}
    stack = {id: {id, *(other for other in waiting if id in under[other])} for id in waiting}
    displaces = {
        id: {lost for rival in own if not rival.merged for lost in stack[rival.task]}
        for id, own in rivals.items()
    }
    involved = {other for id in rivals for other in under[id] | stack[id]}
    later = {id for own in rivals for id in stack[own] if any(r.merged for r in rivals[own])}
    first: list[str] = []

    def size(id: str) -> int:
        change = waiting[id].checks.rounds[-1].change
        return change.added + change.removed

    while left := involved - later - set(first):
        ready = (id for id in waiting if id in left and not under[id] & left)
        best = min(
            ready,
            key=lambda id: (
                not _is_being_merged(run, waiting[id]),
                len(displaces.get(id, set()) & left),
                -size(id),
            ),
        )
        first.append(best)
        later |= displaces.get(best, set())
    return first, sorted(later, key=lambda id: (len(under[id]), -size(id), id))


def _is_being_merged(run: Run, task: Task) -> bool:
    return run.settings.deliver == "merge" and task.approved
