"""Running test jobs at the same time, where that cannot change how they end.

The code that judges a submission or a base asks for one result after another. `run_together` only
gets those results ready. A job that it leaves out, or that is stopped in company, is run alone when
its result is asked for.
"""

import logging
import math
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from itertools import chain, count
from typing import Any, Literal

from activities.step.context import StepContext
from activities.testing.earlier_runs import demand_of, earlier_pass, forget_pass
from activities.testing.job import Job, R
from nightcrew.core.limits.demand import Demand, Spare
from nightcrew.host.files import Cancelled
from nightcrew.workspace.cache import Workspaces
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.sandbox.limits.spare import measure_spare

_WORTH_IT = 1.0
"""The seconds that a job must take for others to be started beside it."""
_LEEWAY = 30
_POLL = 0.05
_log = logging.getLogger(__name__)


@dataclass(eq=False)
class _Entry:
    job: Job[Any]
    demand: Demand
    place: str = ""
    cancel: threading.Event = field(default_factory=threading.Event)


_running: set[_Entry] = set()
"""Of all this worker's tasks. A job that has only just started shows in no measure yet."""
_admission = threading.Lock()


class Scheduler:
    """One for each attempt at a step. With `recall`, files that have passed are not run again."""

    def __init__(
        self, ctx: StepContext, recall: bool = True, workspaces: Workspaces | None = None
    ) -> None:
        self._workspaces = workspaces or ctx.workspaces
        self._ctx, self._most = ctx, ctx.run.settings.tests.concurrency
        steady = not (ctx.task.checks.flaky or ctx.task.usage.test_timeouts)
        self._recalls, self._overlaps = recall and steady, steady and self._may_overlap()
        self._results: dict[str, Any] = {}
        self._clear_places()  # A worker that was killed may have left some.

    def result(self, job: Job[R]) -> R:
        if not self._recalls:  # An earlier pass must not outlive a later failure.
            forget_pass(self._ctx, job)
        if (result := self._known(job)) is None:
            result = job.run()
            if not result.stopped:
                self._results[job.key] = result
        return result

    def run_together(self, jobs: Iterable[Job[Any]]) -> None:
        """They come in the order in which they are needed. None is running when this returns."""
        entries = self._to_run(jobs)
        if not self._overlaps or not (first := next(entries, None)):
            return
        if not self._most and first.demand.seconds < _WORTH_IT:
            return
        if len(waiting := list(chain([first], entries))) > 1:
            spare = measure_spare(self._workspaces.recipe.sandbox.state)
            try:
                self._run(waiting, replace(spare, cores=math.inf) if self._most else spare)
            finally:  # A process that one job had just forked may have held another's lock.
                self._clear_places()

    def _clear_places(self) -> None:
        workspaces = self._workspaces
        for place in (workspaces.root / workspaces.task).glob("test*"):
            workspaces.discard(place.name)

    def _may_overlap(self) -> bool:
        if self._most:
            return self._most > 1
        recipe = self._workspaces.recipe
        # Where a workspace cannot be moved, each further folder would cost a run of `setup`.
        is_cheap = recipe.sandbox.backend.fixed_paths or not recipe.setup
        return recipe.sandbox.is_hermetic and bool(is_cheap)

    def _known(self, job: Job[R]) -> R | None:
        result: R | None = self._results.get(job.key)
        if result is None and self._recalls:
            result = earlier_pass(self._ctx, job)
        return result if result and result.demand.seconds <= job.limit else None

    def _to_run(self, jobs: Iterable[Job[Any]]) -> Iterator[_Entry]:
        keys = set()
        for job in jobs:
            if (known := self._known(job)) is not None:
                if not job.lets_go_on(known):
                    return
            elif job.key not in keys:
                keys.add(job.key)
                if not (demand := demand_of(self._ctx, job.command)) and not self._most:
                    return
                yield _Entry(job, demand or Demand(seconds=job.limit))

    def _run(self, entries: list[_Entry], spare: Spare) -> None:
        waiting, running = entries.copy(), dict[Future[Any], _Entry]()
        with ThreadPoolExecutor(len(entries), "job") as pool:
            try:
                while not self._ctx.cancel.is_set():
                    while entry := self._admit(waiting, list(running.values()), spare):
                        waiting.remove(entry)
                        running[pool.submit(_run_in_company, entry)] = entry
                    if not running:
                        return
                    for future in wait(running, _POLL, FIRST_COMPLETED).done:
                        entry = running.pop(future)
                        if not self._take(entry, future):
                            waiting.clear()
                            for later in entries[entries.index(entry) :]:
                                later.cancel.set()
                raise Cancelled
            finally:
                for entry in entries:
                    entry.cancel.set()

    def _admit(self, waiting: list[_Entry], own: list[_Entry], spare: Spare) -> _Entry | None:
        """The first that fits. If none is running, that is the very first, and never alone."""
        if len(own) >= (self._most or math.inf):
            return None
        choices = [[each] for each in waiting] if own else [[waiting[0], e] for e in waiting[1:]]
        with _admission:
            taken = [entry.demand for entry in _running]
            fitting = (c[0] for c in choices if spare.holds([*taken, *(e.demand for e in c)]))
            if not (entry := next(fitting, None)):
                return None
            _running.add(entry)
        places = chain(["test"], (f"test{n}" for n in count(2)))
        entry.place = next(p for p in places if all(p != other.place for other in own))
        return entry

    def _take(self, entry: _Entry, future: Future[Any]) -> bool:
        """Keep the result if it can be trusted. False if the jobs after it should end."""
        try:
            result = future.result()
        except Cancelled:
            return False
        except (OSError, GitError) as error:  # If the company was not the cause, it will recur.
            return self._take_turns(self._ctx.redact(str(error)))
        if result.stopped:
            return self._take_turns("one was killed")
        if not entry.job.stands_in_company(result):
            return False
        self._results[entry.job.key] = result
        return entry.job.lets_go_on(result)

    def _take_turns(self, why: str) -> Literal[False]:
        _log.warning("The test runs of %s now take turns: %s", self._ctx.task.id, why)
        self._overlaps = False
        return False


def _run_in_company(entry: _Entry) -> object:
    """One that takes far longer than usual is stopped early, since it must be run alone anyway."""
    try:
        patience = 2 * entry.demand.seconds + _LEEWAY
        return entry.job.stopped_by(entry.cancel, patience).run(entry.place)
    finally:
        with _admission:
            _running.discard(entry)
