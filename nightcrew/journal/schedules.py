"""The schedules and their runs. Temporal holds only a copy of when each is due."""

from typing import TypeVar

from pydantic import ValidationError
from sqlalchemy import Connection, delete, insert, select

from nightcrew.core.errors import BadInput, UnreadableJournal
from nightcrew.core.planning.plans import Step, TaskPlan, next_step, plan_for
from nightcrew.core.schedules.schedule import HISTORY, Schedule, ScheduledRun, unrecorded
from nightcrew.core.schedules.task_selection import run_to_wait_for
from nightcrew.core.state.events import TaskHeld
from nightcrew.core.state.run import Run
from nightcrew.core.text import one_line, suggest
from nightcrew.journal.db.schema import nights, runs, schedules
from nightcrew.journal.store import Journal, Transaction

Stored = TypeVar("Stored", Schedule, ScheduledRun)
_RECHECK_AFTER = 2.0
_BY_STOP_ALL = "with `stop --all`"


class ScheduleStore:
    """Change it only through the connection of a `Transaction`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def schedules(self) -> list[Schedule]:
        bodies = self._connection.scalars(select(schedules.c.body).order_by(schedules.c.name))
        return [_decoded(Schedule, body) for body in bodies.all()]

    def find(self, name: str) -> Schedule | None:
        return next((schedule for schedule in self.schedules() if schedule.name == name), None)

    def schedule(self, name: str) -> Schedule:
        if schedule := self.find(name):
            return schedule
        names = (schedule.name for schedule in self.schedules())
        raise BadInput(f"There is no schedule `{one_line(name)}`. {suggest(name, names)}")

    def save(self, schedule: Schedule) -> None:
        self.remove(schedule.name)
        row = {"name": schedule.name, "body": schedule.model_dump_json()}
        self._connection.execute(insert(schedules), row)

    def set_paused(self, schedule: Schedule, paused: str | None, now: float) -> None:
        """Runs that were missed before a pause stay missed, and none is missed during it."""
        self.record_missed(schedule, now)
        self.save(schedule.but(paused=paused, since=now))

    def remove(self, name: str) -> None:
        """Its runs stay, so that a new schedule with the same name does not overlap with them."""
        self._connection.execute(delete(schedules).where(schedules.c.name == name))

    def recent_runs(self, name: str, now: float) -> list[ScheduledRun]:
        """Oldest first."""
        recent = (nights.c.schedule == name) & (nights.c.due > now - HISTORY)
        bodies = select(nights.c.body).where(recent).order_by(nights.c.due)
        return [_decoded(ScheduledRun, body) for body in self._connection.scalars(bodies).all()]

    def find_run(self, name: str, due: float) -> ScheduledRun | None:
        body = select(nights.c.body).where(nights.c.schedule == name, nights.c.due == due)
        return _decoded(ScheduledRun, found) if (found := self._connection.scalar(body)) else None

    def last_idle_look(self, name: str) -> ScheduledRun | None:
        """The latest record, unless it started a run."""
        latest = (
            select(nights.c.body).where(nights.c.schedule == name).order_by(nights.c.due.desc())
        )
        found = self._connection.scalar(latest.limit(1))
        return last if found and not (last := _decoded(ScheduledRun, found)).run else None

    def forget(self, scheduled: ScheduledRun) -> None:
        same = (nights.c.schedule == scheduled.schedule) & (nights.c.due == scheduled.due)
        self._connection.execute(delete(nights).where(same))

    def record(self, scheduled: ScheduledRun) -> None:
        self.forget(scheduled)
        row = {"schedule": scheduled.schedule, "due": scheduled.due, "run": scheduled.run}
        self._connection.execute(insert(nights), row | {"body": scheduled.model_dump_json()})

    def record_missed(self, schedule: Schedule, now: float) -> None:
        for scheduled in unrecorded(schedule, self.recent_runs(schedule.name, now), now):
            self.record(scheduled.but(tell_at=now))


def all_schedules(journal: Journal) -> list[Schedule]:
    return journal.ask(lambda connection: ScheduleStore(connection).schedules())


def recent_runs(journal: Journal, name: str) -> list[ScheduledRun]:
    now = journal.now()
    return journal.ask(lambda connection: ScheduleStore(connection).recent_runs(name, now))


def pause_all(journal: Journal, by: str) -> list[str]:
    """`stop --all` calls this first, so that no scheduled run starts after the others stop."""
    with journal.write() as tx:
        store = ScheduleStore(tx.connection)
        active = [schedule for schedule in store.schedules() if not schedule.paused]
        for schedule in active:
            store.set_paused(schedule, f"paused by {one_line(by)} {_BY_STOP_ALL}", tx.now)
    return [schedule.name for schedule in active]


def stopped_schedules(every: list[Schedule]) -> list[Schedule]:
    """Those that `pause_all` paused."""
    return [schedule for schedule in every if (schedule.paused or "").endswith(_BY_STOP_ALL)]


def unfinished_runs(tx: Transaction, name: str) -> list[Run]:
    theirs = select(nights.c.run).where(nights.c.schedule == name)
    ids = select(runs.c.id).where(~runs.c.finished, runs.c.id.in_(theirs))
    return [tx.run(id) for id in tx.connection.scalars(ids).all()]


def wait_for_other_run(tx: Transaction, step: Step) -> TaskPlan | None:
    """A wait in place of the step, while another run of the same schedule is working."""
    run = tx.run(step.run)
    task = run.tasks[step.task]
    if run.schedule is None or task.attempts.current or next_step(run, task) is None:
        return None
    if (other := run_to_wait_for(run, unfinished_runs(tx, run.schedule))) is None:
        return None
    if task.held != "night":
        detail = f"Waiting for run {other.id}: a schedule's runs never work at once."
        run = tx.append(run.id, [TaskHeld(task=task.id, cause="night", detail=detail)])
    return plan_for(run, run.tasks[task.id], tx.now, _RECHECK_AFTER)


def _decoded(model: type[Stored], body: str) -> Stored:
    try:
        return model.model_validate_json(body)
    except ValidationError as error:
        raise UnreadableJournal(
            "The journal holds a schedule that this nightcrew cannot read. It is damaged, or a "
            f"newer nightcrew wrote it: {error}"
        ) from None
