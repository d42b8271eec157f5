"""What the morning page lists: every run of the last night, and what became of each task."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from nightcrew.core.review.caveats import caveats_of
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task

_NIGHT = 20 * 3600
"""Seconds. Less than a day, so that a schedule's run of yesterday is left out."""


class Item(NamedTuple):
    run: Run
    task: Task


@dataclass(frozen=True)
class Night:
    runs: list[Run]
    """Newest first."""

    @classmethod
    def among(cls, runs: list[Run]) -> "Night":
        """Those that began shortly before the latest, and all that have yet to finish."""
        latest = next((run for run in runs if not run.fork), runs[0])
        return cls([r for r in runs if r.started > latest.started - _NIGHT or not r.finished])

    @property
    def charted(self) -> Run:
        """One that is working, or else the largest."""
        return max(self.runs, key=lambda r: (r.status == "running", not r.fork, len(r.backlog)))

    @property
    def tasks(self) -> list[Task]:
        return [task for run in self.runs for task in run.backlog]

    @property
    def done(self) -> list[Item]:
        """Flagged ones first."""
        done = self._where(lambda task: task.status == "done")
        return sorted(done, key=lambda item: not caveats_of(item.task))

    @property
    def answered(self) -> list[Item]:
        return self._where(lambda task: task.status == "answered")

    @property
    def unfinished(self) -> list[Item]:
        """Those that neither the inbox nor the shelf lists."""
        return self._where(lambda task: task.active or task.status == "skipped")

    def _where(self, wanted: Callable[[Task], bool]) -> list[Item]:
        return [Item(run, task) for run in self.runs for task in run.backlog if wanted(task)]


def shelved(runs: list[Run]) -> list[Item]:
    """A pruned run's tasks cannot be retried, so they are left out."""
    kept = (run for run in runs if not run.pruned)
    return [Item(run, task) for run in kept for task in run.backlog if task.status == "shelved"]
