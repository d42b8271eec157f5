"""What comes of a schedule's night: a run, or the reason why there is none."""

import logging
import time
from collections.abc import Iterator, Mapping
from functools import partial
from itertools import count as count_from

from activities.runtime import operator_limits
from activities.runtime.context import context
from nightcrew.core.errors import Problem, Unavailable
from nightcrew.core.redaction import Secrets, in_variables
from nightcrew.core.schedules.schedule import (
    TIME_TO_START,
    Schedule,
    ScheduledRun,
    missed,
    skipped_for_overlap,
)
from nightcrew.core.schedules.task_selection import Choice, active_run, choose
from nightcrew.core.state.events import RunScheduled, RunStarted
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import clip, count
from nightcrew.core.values import GitId
from nightcrew.doctor.preflight import preflight
from nightcrew.intake import forge_checks, new_run
from nightcrew.intake.pinning import Pinned
from nightcrew.intake.settings_file import LoadedSettings
from nightcrew.journal.commands import record_command
from nightcrew.journal.schedules import ScheduleStore, unfinished_runs
from nightcrew.journal.store import Transaction
from nightcrew.schedules.inputs import read_backlog, read_settings, with_secrets_named
from nightcrew.service.schedule_variables import variables_key
from nightcrew.views.metrics.landed import find_landings
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.repository import Repository

_log = logging.getLogger(__name__)


class Launch:
    """One try. A night that has no run may be tried again, and the latest try is its record."""

    def __init__(self, name: str, due: float) -> None:
        self._name, self._due = name, due
        self._night = partial(ScheduledRun, schedule=name, due=due)
        self.may_pass = False
        """Whether the night was kept from starting by something that may pass."""
        self.in_the_way: str | None = None

    def go(self) -> ScheduledRun:
        with context().journal.write() as tx:
            schedule = ScheduleStore(tx.connection).schedule(self._name)
            if barred := self._barred(tx):
                return self._record(tx, barred)
        variables = context().variables(variables_key(self._name))
        try:
            while (night := self._start(schedule, variables)) is None:
                _log.info("Another run took tasks of schedule %s, which chooses again", self._name)
            return night
        except Exception as error:  # Left to Temporal, it would be retried in silence.
            if not isinstance(error, Problem):
                _log.exception("A night of schedule %s could not start", self._name)
            secrets = Secrets(in_variables(variables, schedule.variables))
            cause = clip(secrets.redact(str(error) or type(error).__name__), 2_000)
        self.may_pass = True
        with context().journal.write() as tx:
            return self._record(tx, self._night(outcome="failed", detail=cause))

    def _barred(self, tx: Transaction, grace: float = 0) -> ScheduledRun | None:
        timetable = ScheduleStore(tx.connection)
        schedule, recorded = (
            timetable.schedule(self._name),
            timetable.find_run(self._name, self._due),
        )
        late = tx.now > self._due + schedule.catch_up + grace
        if recorded and (recorded.run or late):
            return recorded
        if schedule.paused:
            return self._night(outcome="skipped", detail=f"The schedule is {schedule.paused}.")
        if late:
            return missed(schedule, self._due)
        if other := active_run(unfinished_runs(tx, self._name)):
            self.may_pass, self.in_the_way = True, other.id
            return skipped_for_overlap(schedule, self._due, by=other.id)
        return None

    def _start(self, schedule: Schedule, variables: Mapping[str, str]) -> ScheduledRun | None:
        """None if a run that began meanwhile has taken one of the tasks."""
        journal = context().journal
        if full := context().home.disk_full():
            raise Unavailable(full)
        written = _read(schedule, variables)
        ids = journal.run_ids()
        choice = _choose(schedule, written, ids, variables)
        left_out = tuple(choice.left_out.items())
        if not choice.tasks:
            why = "No new or changed task can start." if left_out else "The backlog is empty."
            with journal.write() as tx:
                night = self._night(outcome="skipped", detail=why, left_out=left_out)
                return self._record(tx, night)
        id = next(id for id in _names(schedule, self._due) if id not in ids)
        settings = written.settings.but(tasks=tuple(choice.tasks))
        pinned = _pin(
            schedule, id, LoadedSettings(settings, written.source, schedule.backlog), variables
        )
        start = f"{pinned.pins.base} at {pinned.pins.commit[:10]}"
        detail = f"{count(len(choice.tasks), 'task')}, from {start}."
        with journal.write() as tx:
            # The kill switch or a rival may have come meanwhile.
            if barred := self._barred(tx, grace=TIME_TO_START):
                return self._record(tx, barred)
            briefs = {spec.brief for spec in choice.tasks}
            rivals = map(tx.run, set(journal.run_ids()).difference(ids))
            if any(task.spec.brief in briefs for run in rivals for task in run.tasks.values()):
                return None
            _open(tx, schedule, id, pinned, choice)
            night = self._night(outcome="started", detail=detail, run=id, left_out=left_out)
            return self._record(tx, night)

    def _record(self, tx: Transaction, night: ScheduledRun) -> ScheduledRun:
        timetable = ScheduleStore(tx.connection)
        before = timetable.find_run(self._name, self._due)
        if before and before.run:
            return before
        if night.went_wrong:
            night = night.but(tell_at=before.tell_at if before and before.went_wrong else tx.now)
        timetable.record(night)
        return night


def _names(schedule: Schedule, due: float) -> Iterator[str]:
    yield (stem := f"{schedule.name}-{schedule.clock(due):%Y%m%d-%H%M}")
    yield from (f"{stem}-{n}" for n in count_from(2))


def _read(schedule: Schedule, variables: Mapping[str, str]) -> LoadedSettings:
    written, backlog = read_settings(schedule), schedule.backlog
    reads_issues = bool(backlog and backlog.labels)
    operator_limits.check_settings(
        variables_key(schedule.name), written.settings, reads_issues=reads_issues
    )
    return read_backlog(written, backlog, variables, _log.warning)


def _choose(
    schedule: Schedule, written: LoadedSettings, ids: list[str], variables: Mapping[str, str]
) -> Choice:
    """Runs that a person started count too, if they are on the same base."""
    repository = Repository.around(written.settings.repo, variables)
    base, commit = repository.resolve(written.settings.base)
    earlier = (
        run
        for run in map(context().journal.run, ids)
        if not run.fork and run.settings.repo == repository.location
        if run.pins.base == base or run.schedule == schedule.name
    )
    return choose(written.settings.tasks, earlier, partial(_is_in, repository, commit))


def _is_in(repository: Repository, commit: GitId, run: Run, task: Task) -> bool:
    home, alone = context().home, run.but(tasks={task.id: task})
    landing = find_landings(home, context().journal, [alone])[run.id][task.id]
    if landing.outcome != "landed" or landing.commit is None:
        return False
    # It may have landed upstream, and not have been pulled yet.
    return Mirror.fetch(home, repository, commit).git.holds(commit, landing.commit)


def _pin(
    schedule: Schedule, id: str, written: LoadedSettings, variables: Mapping[str, str]
) -> Pinned:
    pinned = new_run.prepare_run(id, written, variables)
    operator_limits.check_pins(variables_key(schedule.name), pinned.pins)
    with context().journal.write() as tx:  # First, so that `up` can hand over a key that is new.
        timetable = ScheduleStore(tx.connection)
        timetable.save(with_secrets_named(timetable.schedule(schedule.name), pinned.pins))
    preflight(pinned.pins, variables)
    forge_checks.check_token(pinned.pins, variables)
    offset = schedule.clock(time.time()).utcoffset()
    return Pinned(
        pinned.pins.but(utc_offset=int(offset.total_seconds()) if offset else 0), pinned.blobs
    )


def _open(tx: Transaction, schedule: Schedule, id: str, pinned: Pinned, choice: Choice) -> None:
    if tx.find(id):
        raise Unavailable(f"Run {id} was started in the meantime.")
    for blob in pinned.blobs:
        tx.put(blob)
    tx.append(id, [RunStarted(pins=pinned.pins), RunScheduled(schedule=schedule.name)])
    for run, task in reversed(choice.taken_over):  # The last of a chain first.
        record_command(tx, run, "drop", {"task": task, "by": f"run {id}"}, via="schedule")
