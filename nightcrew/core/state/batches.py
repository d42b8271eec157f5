"""Approved changes that are tested and merged together. Like `events`, a storage format."""

from nightcrew.core.state.evidence import TestResult
from nightcrew.core.values import BlobId, GitId, Value


class BatchedChange(Value):
    task: str
    patch_id: str
    commit: GitId
    approval: int = 0
    """The `seq` of the one that it was made under. A later one may cover another message."""


class Batch(Value):
    """A commit for each change, one on top of another."""

    base: GitId
    changes: tuple[BatchedChange, ...]
    pack: BlobId
    """The commits after `base`."""

    @property
    def tasks(self) -> tuple[str, ...]:
        return tuple(change.task for change in self.changes)

    @property
    def tip(self) -> GitId:
        """The only one of its commits that is tested."""
        return self.changes[-1].commit


class BatchPlace(Value):
    """One task's part in a batch that has passed."""

    base: GitId
    commit: GitId
    tip: GitId
    others: tuple[str, ...]
    tests: TestResult
    """The task's own test command, on `tip`."""
