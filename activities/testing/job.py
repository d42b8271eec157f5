"""A run of the tests or the checks that is described first, so that it can be started early."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Generic, Protocol, TypeVar

from activities.step.context import StepContext
from activities.testing.suite import Suite, SuiteRun, fresh_copy
from nightcrew.core.limits.demand import Demand
from nightcrew.core.text import encodable
from nightcrew.core.values import GitId, digest
from nightcrew.workspace.cache import Packs, Workspaces
from nightcrew.workspace.workspace import Workspace


class Result(Protocol):
    @property
    def demand(self) -> Demand: ...

    @property
    def stopped(self) -> bool:
        """Whether a command did not exit by itself."""


R = TypeVar("R", bound=Result)


@dataclass(frozen=True)
class Job(Generic[R]):
    kind: type[R]
    command: str
    workspaces: Workspaces
    snapshot: GitId | None
    packs: Packs
    limit: float
    work: Callable[[Workspace, float], R]
    """It is given a fresh copy of the snapshot, and a time limit."""
    variant: str = ""
    """What `work` does besides running the command."""
    lets_go_on: Callable[[R], bool] = lambda result: True
    """False for a result that makes the jobs after this one needless."""
    stands_in_company: Callable[[R], bool] = lambda result: True
    """False for a result that counts only if the job ran alone."""

    @property
    def key(self) -> str:
        """Jobs of one task that have the same key run the same command on the same files."""
        return digest(self.kind.__name__, self.command, self.snapshot, self.variant, length=32)

    def run(self, place: str = "test") -> R:
        with fresh_copy(self.workspaces, self.snapshot, self.packs, place) as workspace:
            return self.work(workspace, self.limit)

    def stopped_by(self, cancel: threading.Event, after: float) -> "Job[R]":
        workspaces = replace(self.workspaces, cancel=cancel)
        return replace(self, workspaces=workspaces, limit=min(self.limit, after))


def suite_job(ctx: StepContext, snapshot: GitId, limit: float, *more: bytes) -> Job[SuiteRun]:
    """`more` are the packs of a snapshot that the task does not have."""
    suite = Suite.of(ctx)

    def work(workspace: Workspace, limit: float) -> SuiteRun:
        index = workspace.marker.index
        added = workspace.git.changed(index.origin, index.tree, "A")
        before = _last_written(workspace.git.cwd, added)
        ran, after = suite.run(workspace, limit), _last_written(workspace.git.cwd, added)
        return replace(ran, overwrote=tuple(p for p in after if after[p] != before.get(p)))

    def packs() -> list[bytes]:
        return [*ctx.packs(), *more]

    return Job(SuiteRun, suite.command, ctx.workspaces, snapshot, packs, limit, work)


def _last_written(top: Path, paths: list[str]) -> dict[str, int]:
    times = {}
    for path in paths:
        with suppress(OSError):
            times[encodable(path)] = (top / path).lstat().st_mtime_ns
    return times
