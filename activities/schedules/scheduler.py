"""The activity that starts a scheduled run, and the worker's upkeep of schedules."""

import asyncio
import logging
from collections.abc import Mapping

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError

from activities.runtime.operator_limits import limits
from activities.runtime.this_worker import this_worker
from activities.schedules.launch import Launch
from activities.schedules.look import Look
from nightcrew.core.errors import BadInput
from nightcrew.core.schedules.schedule import ScheduledRun
from nightcrew.core.values import TolerantValue
from nightcrew.host.notifications import UNDELIVERED, send
from nightcrew.journal.schedules import ScheduleStore, all_schedules
from nightcrew.schedules.status import compose_notification
from nightcrew.service import schedule_variables, schedules
from nightcrew.service.client import Temporal

_TRY_AGAIN = 60.0
_NOTIFY_AGAIN = 300.0
_log = logging.getLogger(__name__)


class Trigger(TolerantValue):
    schedule: str
    due: float
    by_hand: bool
    """A person waits for the answer, so it is tried once."""


class LaunchPlan(TolerantValue):
    night: ScheduledRun  # Temporal histories hold this name.
    again_in: float = 0


@activity.defn(name="begin_night")
async def start_scheduled_run(trigger: Trigger) -> LaunchPlan:
    try:
        launch = await asyncio.to_thread(_launch_for, trigger)
        scheduled = await asyncio.to_thread(launch.attempt)
    except BadInput as error:  # It was removed, or this worker has another journal.
        raise ApplicationError(str(error), type="BadInput", non_retryable=True) from None
    temporal = Temporal(activity.client(), activity.info().task_queue, None)
    for id in launch.to_wake:
        await temporal.wake(id, this_worker().journal.id)
    if (other := launch.blocking_run) and await temporal.state_of(other) is None:
        # Lost by Temporal, it would never end.
        await temporal.wake(other, this_worker().journal.id)
    await asyncio.to_thread(_notify, trigger.schedule)
    if isinstance(launch, Look):  # Temporal keeps each result, and there are hundreds a day.
        return LaunchPlan(night=scheduled if trigger.by_hand else scheduled.but(left_out=()))
    retry = launch.retryable and not trigger.by_hand
    return LaunchPlan(night=scheduled, again_in=_TRY_AGAIN if retry else 0)


def _launch_for(trigger: Trigger) -> Launch:
    journal, name = this_worker().journal, trigger.schedule
    if journal.ask(lambda connection: ScheduleStore(connection).schedule(name)).every:
        return Look(name, journal.now(), trigger.by_hand)
    return Launch(name, trigger.due, trigger.by_hand)


async def maintain_schedules(client: Client) -> None:
    """Give Temporal back the schedules that it has lost, and report the runs that never ran."""
    every = await asyncio.to_thread(all_schedules, this_worker().journal)
    for schedule in every:
        if not schedule.every:  # Only its next look can tell whether a watch still fails.
            await asyncio.to_thread(_notify, schedule.name)
    await asyncio.gather(*(schedules.ensure(client, schedule) for schedule in every))


def _notify(name: str) -> None:
    """Send one notification for the runs that went wrong. If it fails, a later round does."""
    journal = this_worker().journal
    variables = this_worker().variables(schedule_variables.variables_key(name))
    with journal.write() as tx:
        store = ScheduleStore(tx.connection)
        if (schedule := store.find(name)) is None:
            return
        store.record_missed(schedule, tx.now)
        urls_env, allowed = schedule.urls_env or "", limits()
        if not variables.get(urls_env) or (allowed and urls_env not in allowed.secrets):
            return
        unsent = [n for n in store.recent_runs(name, tx.now) if n.tell_at and n.tell_at <= tx.now]
        for scheduled in unsent:  # So that no other worker sends it meanwhile.
            store.record(scheduled.but(tell_at=tx.now + _NOTIFY_AGAIN))
    if unsent and _send(urls_env, variables, *compose_notification(schedule, unsent)):
        with journal.write() as tx:
            store = ScheduleStore(tx.connection)
            for scheduled in unsent:
                store.record((store.find_run(name, scheduled.due) or scheduled).but(tell_at=None))


def _send(urls_env: str, variables: Mapping[str, str], title: str, body: str) -> bool:
    """False if it should be tried again. Only a failure to deliver may be temporary."""
    if error := send(urls_env, variables, title, body):
        _log.warning("Not notified (%s): %s", title, error)
    return error != UNDELIVERED
