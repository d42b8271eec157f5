"""All that `replay` needs of a run, whether it comes from the journal or from a bottle."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Self

from nightcrew.core.state.events import Record
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task, TaskStatus
from nightcrew.core.values import BlobId, Value
from nightcrew.journal.store import Journal

_LATEST_KEPT = 64


class FinalState(Value):
    """Where a task stood when the recording ends."""

    task: str
    status: TaskStatus
    reason: str | None
    turns: int

    @classmethod
    def of(cls, task: Task) -> Self:
        return cls(task=task.id, status=task.status, reason=task.reason, turns=task.agents.turns)

    def __str__(self) -> str:
        return f"{self.task}@{self.turns} is {self.status}. {self.reason or ''}".strip()


@dataclass(frozen=True)
class Recording:
    run: str
    records: Sequence[Record]
    blob: Callable[[BlobId], bytes]
    endings: Sequence[FinalState]
    only: str | None = None
    """The one task that can be replayed, where the rest of the run was left out."""


def recording_of(journal: Journal, run: Run) -> Recording:
    latest: dict[BlobId, bytes] = {}

    def blob(id: BlobId) -> bytes:
        """Each request is built on the one before it, which is likely to be among the latest."""
        content = journal.blob(id, latest)
        latest.pop(id, None)
        latest[id] = content
        if len(latest) > _LATEST_KEPT:
            del latest[next(iter(latest))]
        return content

    records = list(takewhile(lambda record: record.seq <= run.seq, journal.records(run.id)))
    return Recording(run.id, records, blob, [FinalState.of(task) for task in run.tasks.values()])
