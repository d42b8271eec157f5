"""Starting the run that a schedule has due, or recording why there is none."""

import logging
import math
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import count as count_from

from activities.runtime import operator_limits
from activities.runtime.this_worker import this_worker
from nightcrew.core.errors import Problem, Unavailable
from nightcrew.core.redaction import Secrets, in_variables
from nightcrew.core.schedules.chores import Chores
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
from nightcrew.core.text import clip, count
from nightcrew.doctor.preflight import preflight
from nightcrew.intake import new_run
from nightcrew.intake.backlog.sources import with_backlog
from nightcrew.intake.pinning import Pinned
from nightcrew.intake.settings_file import LoadedSettings
from nightcrew.journal.commands import record_command
from nightcrew.journal.schedules import ScheduleStore, unfinished_runs
from nightcrew.journal.store import Transaction
from nightcrew.schedules.earlier_work import NextBase
from nightcrew.schedules.inputs import read_settings, with_secrets_named
from nightcrew.service.schedule_variables import variables_key

_log = logging.getLogger(__name__)


class Launch:
    """One attempt. Until a run has started, a later attempt replaces the record of this one."""

    def __init__(self, name: str, due: float, by_hand: bool = False) -> None:
        self._name, self._due, self._by_hand = name, due, by_hand
        self._result = partial(ScheduledRun, schedule=name, due=due)
        self.retryable = False
        """Whether what kept the run from starting may be temporary."""
        self.blocking_run: str | None = None

    def attempt(self) -> ScheduledRun:
        with this_worker().journal.write() as tx:
            schedule = ScheduleStore(tx.connection).schedule(self._name)
            if prevented := self._prevented(tx):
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

    def _prevented(self, tx: Transaction, grace: float = 0) -> ScheduledRun | None:
        """The result, if no run may start now."""
        store = ScheduleStore(tx.connection)
        schedule, recorded = store.schedule(self._name), store.find_run(self._name, self._due)
        late = tx.now > self._due + schedule.catch_up + grace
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
        if full := this_worker().home.disk_full():
            raise Unavailable(full)
        loaded = _read(schedule, variables)
        ids = journal.run_ids()
        base = NextBase.of(this_worker().home, journal, loaded, variables)
        earlier, chores = _earlier(schedule, base, ids), self._chores(schedule, base)
        choice = choose(loaded.settings.tasks, earlier.values(), base.has_work_of, chores)
        left_out = tuple(choice.left_out.items())
        if not choice.tasks:
            why = "No new or changed task can start." if left_out else "The backlog is empty."
            with journal.write() as tx:
                scheduled = self._result(outcome="skipped", detail=why, left_out=left_out)
                return self._record(tx, scheduled)
        id = next(id for id in _run_ids(schedule, self._due) if id not in ids)
        pinned = _pin(schedule, id, loaded.with_tasks(choice.tasks), variables)
        start = f"{pinned.pins.base} at {pinned.pins.commit[:10]}"
        detail = f"{count(len(choice.tasks), 'task')}, from {start}."
        with journal.write() as tx:
            # Meanwhile the schedule may have been paused, or another run started.
            if prevented := self._prevented(tx, grace=TIME_TO_START):
                return self._record(tx, prevented)
            briefs = {spec.brief for spec in choice.tasks}
            newer = map(tx.run, set(journal.run_ids()).difference(ids))
            if any(task.spec.brief in briefs for run in newer for task in run.tasks.values()):
                return None
            if any(tx.run(r).tasks[t] != earlier[r].tasks[t] for r, t in choice.taken_over):
                return None
            _open(tx, schedule, id, pinned, choice)
            scheduled = self._result(outcome="started", detail=detail, run=id, left_out=left_out)
            return self._record(tx, scheduled)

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


def _read(schedule: Schedule, variables: Mapping[str, str]) -> LoadedSettings:
    loaded, backlog = read_settings(schedule), schedule.backlog
    reads_issues = bool(backlog and backlog.labels)
    operator_limits.check_settings(
        variables_key(schedule.name), loaded.settings, reads_issues=reads_issues
    )
    return with_backlog(loaded, backlog, variables, _log.warning, may_be_empty=True)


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
        record_command(tx, run, "drop", {"task": task, "by": f"run {id}"}, via="schedule")
