"""Starting the run that a schedule has due, or recording why there is none."""

import logging
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import count as count_from

from activities.runtime import operator_limits
from activities.runtime.this_worker import this_worker
from nightcrew.core.errors import Problem, Unavailable
from nightcrew.core.redaction import Secrets, in_variables
from nightcrew.core.schedules.chores import Chores
from nightcrew.core.schedules.issue_tasks import VIA
from nightcrew.core.schedules.schedule import (
    DAY,
    TIME_TO_START,
    Schedule,
    ScheduledRun,
    missed,
    skipped_for_overlap,
)
from nightcrew.core.schedules.task_selection import Choice, active_run, choose
from nightcrew.core.state.events import RunScheduled
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import clip, count
from nightcrew.doctor.preflight import preflight
from nightcrew.intake import new_run
from nightcrew.intake.backlog.sources import with_backlog
from nightcrew.intake.pinning import Pinned
from nightcrew.intake.settings_file import LoadedSettings
from nightcrew.journal import outbox
from nightcrew.journal.commands import record_command
from nightcrew.journal.schedules import ScheduleStore, unfinished_runs
from nightcrew.journal.store import Transaction
from nightcrew.schedules.earlier_work import NextBase
from nightcrew.schedules.inputs import read_settings, with_secrets_named
from nightcrew.service.embedded.record import workers_name
from nightcrew.service.schedule_variables import pass_to_run, variables_key

_log = logging.getLogger(__name__)


class Launch:
    """One attempt. Until a run has started, a later attempt replaces the record of this one."""

    def __init__(self, name: str, due: float, by_hand: bool = False) -> None:
        self._name, self._due, self._by_hand = name, due, by_hand
        self._result = partial(ScheduledRun, schedule=name, due=due)
        self.retryable = False
        """Whether what kept the run from starting may be temporary."""
        self.blocking_run: str | None = None
        self.to_wake: list[str] = []

    def attempt(self) -> ScheduledRun:
        with this_worker().journal.write() as tx:
            schedule = ScheduleStore(tx.connection).schedule(self._name)
            if prevented := self._obstacle(tx):
                return self._record(tx, prevented)
        variables = this_worker().variables(variables_key(self._name))
        try:
            while (scheduled := self._start(schedule, variables)) is None:
                _log.info("Another run took tasks of schedule %s, which chooses again", self._name)
            return scheduled
        except Exception as error:  # Left to Temporal, it would be retried unseen.
            if not isinstance(error, Problem):
                _log.exception("A run of schedule %s could not start", self._name)
            secrets = Secrets(in_variables(variables, schedule.variables))
            cause = clip(secrets.redact(str(error) or type(error).__name__), 2_000)
        self.retryable = True
        with this_worker().journal.write() as tx:
            return self._record(tx, self._result(outcome="failed", detail=cause))

    def _obstacle(self, tx: Transaction) -> ScheduledRun | None:
        """The result, if the backlog need not even be read."""
        return self._prevented(tx)

    def _is_late(self, schedule: Schedule, now: float) -> bool:
        return now > self._due + schedule.catch_up

    def _prevented(self, tx: Transaction, grace: float = 0) -> ScheduledRun | None:
        """The result, if no run may start now."""
        store = ScheduleStore(tx.connection)
        schedule, recorded = store.schedule(self._name), store.find_run(self._name, self._due)
        late = self._is_late(schedule, tx.now - grace)
        if recorded and (recorded.run or late):
            return recorded
        if schedule.paused:
            return self._result(outcome="skipped", detail=f"The schedule is {schedule.paused}.")
        if late:
            return missed(schedule, self._due)
        if other := active_run(unfinished_runs(tx, self._name)):
            self.retryable, self.blocking_run = True, other.id
            return skipped_for_overlap(schedule, self._due, by=other.id)
        return None

    def _start(self, schedule: Schedule, variables: Mapping[str, str]) -> ScheduledRun | None:
        """None if a run that began meanwhile has taken one of the tasks, or a person has."""
        journal = this_worker().journal
        refused: dict[str, str] = {}
        loaded = _read(schedule, variables, refused)
        ids = journal.run_ids()
        base = NextBase.of(this_worker().home, journal, loaded, variables)
        earlier, chores = _earlier(schedule, base, ids), self._chores(schedule, base)
        choice = choose(loaded.settings.tasks, earlier.values(), base.has_work_of, chores)
        choice.left_out |= refused
        if not choice.tasks:
            left_out = tuple(choice.left_out.items())
            why = "No new or changed task can start." if left_out else "The backlog is empty."
            with journal.write() as tx:
                scheduled = self._result(outcome="skipped", detail=why, left_out=left_out)
                return self._record(tx, scheduled)
        replaced = [(run, earlier[run].tasks[task]) for run, task in choice.taken_over]
        return self._begin(schedule, loaded, variables, choice, ids, replaced)

    def _begin(
        self,
        schedule: Schedule,
        loaded: LoadedSettings,
        variables: Mapping[str, str],
        choice: Choice,
        ids: Collection[str],
        replaced: Sequence[tuple[str, Task]] = (),
    ) -> ScheduledRun | None:
        """`ids` are the runs that there were, and `replaced` is as it was, when it chose."""
        journal, left_out = this_worker().journal, tuple(choice.left_out.items())
        if full := this_worker().home.disk_full():
            raise Unavailable(full)
        id = next(id for id in _run_ids(schedule, self._due) if id not in ids)
        pinned = _pin(schedule, id, loaded.with_tasks(choice.tasks), variables)
        start = f"{pinned.pins.base} at {pinned.pins.commit[:10]}"
        detail = f"{count(len(choice.tasks), 'task')}, from {start}."
        with journal.write() as tx:
            # Meanwhile the schedule may have been paused, or another run started.
            if prevented := self._prevented(tx, grace=TIME_TO_START):
                return self._record(tx, prevented)
            taken = {spec.issue or spec.brief for spec in choice.tasks}
            newer = map(tx.run, set(journal.run_ids()).difference(ids))
            if any((t.spec.issue or t.spec.brief) in taken for run in newer for t in run.backlog):
                return None
            if any(tx.run(run).tasks[task.id] != task for run, task in replaced):
                return None
            _open(tx, schedule, id, pinned, choice)
            for changed in dict.fromkeys([id, *(run for run, _ in replaced)]):
                self._changed(tx, changed)
            scheduled = self._result(outcome="started", detail=detail, run=id, left_out=left_out)
            return self._record(tx, scheduled)

    def _changed(self, tx: Transaction, id: str) -> None:
        """See that the run is woken, even if this worker dies once that is committed."""
        worker = this_worker()
        if worker.embedded:
            pass_to_run(worker.home, self._name, id)
        outbox.add(tx.connection, id, workers_name(worker.home, embedded=worker.embedded))
        self.to_wake.append(id)

    def _chores(self, schedule: Schedule, base: NextBase) -> Chores | None:
        if schedule.repeat is None:
            return None
        # The last run may have started up to half a day late, and that must not put off the next.
        begun_by = math.inf if self._by_hand else self._due - (schedule.repeat - 0.5) * DAY
        return Chores(schedule.name, begun_by, base.has_settled)

    def _record(self, tx: Transaction, scheduled: ScheduledRun) -> ScheduledRun:
        store = ScheduleStore(tx.connection)
        before = store.find_run(self._name, self._due)
        if before and before.run:
            return before
        if scheduled.went_wrong:
            notify_at = before.tell_at if before and before.went_wrong else tx.now
            scheduled = scheduled.but(tell_at=notify_at)
        store.record(scheduled)
        return scheduled


def _run_ids(schedule: Schedule, due: float) -> Iterator[str]:
    yield (stem := f"{schedule.name}-{schedule.clock(due):%Y%m%d-%H%M}")
    yield from (f"{stem}-{n}" for n in count_from(2))


def _read(
    schedule: Schedule, variables: Mapping[str, str], refused: dict[str, str]
) -> LoadedSettings:
    loaded, backlog = read_settings(schedule), schedule.backlog
    operator_limits.check_settings(
        variables_key(schedule.name), loaded.settings, reads_issues=bool(schedule.labels)
    )
    return with_backlog(loaded, backlog, variables, _log.warning, refused)


def _earlier(schedule: Schedule, base: NextBase, ids: list[str]) -> dict[str, Run]:
    """Runs that a person started count too, if they are on the same base."""
    return {
        run.id: run
        for run in map(this_worker().journal.run, ids)
        if not run.fork and run.settings.repo == base.repository.location
        if run.schedule == schedule.name or (run.pins.base == base.name and base.is_project_of(run))
    }


def _pin(
    schedule: Schedule, id: str, loaded: LoadedSettings, variables: Mapping[str, str]
) -> Pinned:
    pinned = new_run.prepare_run(id, loaded, variables)
    operator_limits.check_pins(variables_key(schedule.name), pinned.pins)
    with this_worker().journal.write() as tx:  # First, so that `up` can send a key that is new.
        store = ScheduleStore(tx.connection)
        store.save(with_secrets_named(store.schedule(schedule.name), pinned.pins))
    preflight(pinned.pins, variables)
    return pinned


def _open(tx: Transaction, schedule: Schedule, id: str, pinned: Pinned, choice: Choice) -> None:
    if tx.find(id):
        raise Unavailable(f"Run {id} was started in the meantime.")
    new_run.record_start(tx, id, pinned, RunScheduled(schedule=schedule.name))
    for run, task in reversed(choice.taken_over):  # The last of a chain first.
        record_command(tx, run, "drop", {"task": task, "by": f"run {id}"}, via=VIA)
