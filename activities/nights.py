"""Beginning a night, and the worker's round that looks after the schedules."""

import asyncio
import logging
from collections.abc import Mapping

from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError

from activities.context import context
from activities.launching import Launch
from activities.limiting import limits
from nightcrew.core.errors import BadInput
from nightcrew.core.schedules import Night, Schedule
from nightcrew.core.values import Value
from nightcrew.journal.schedules import Timetable, all_schedules, recent_nights
from nightcrew.service import night_keys, schedules
from nightcrew.service.client import Temporal
from nightcrew.views.schedules import describe_mishap

_TRY_AGAIN = 60.0
_ROUND = 60.0
_TELL_AGAIN = 300.0
_NIGHTS_NAMED = 7
_log = logging.getLogger(__name__)


class Call(Value):
    schedule: str
    due: float
    by_hand: bool
    """A person waits for the answer, so it is tried once."""


class NightPicture(Value):
    night: Night
    again_in: float = 0


@activity.defn
async def begin_night(call: Call) -> NightPicture:
    launch = Launch(call.schedule, call.due)
    try:
        night = await asyncio.to_thread(launch.go)
    except BadInput as error:  # It was removed, or this worker has another journal.
        raise ApplicationError(str(error), type="BadInput", non_retryable=True) from None
    if night.run:
        temporal = Temporal(activity.client(), activity.info().task_queue, None)
        for id in await asyncio.to_thread(_to_wake, night.schedule, night.run):
            await temporal.wake(id, context().journal.id)
    await asyncio.to_thread(_tell, call.schedule)
    return NightPicture(
        night=night, again_in=_TRY_AGAIN if launch.may_pass and not call.by_hand else 0
    )


def _to_wake(name: str, id: str) -> list[str]:
    """The new run, and each earlier one that gave up tasks to it and so may have ended."""
    if context().embedded:
        night_keys.pass_to_run(context().home, name, id)
    journal = context().journal
    started = journal.run(id).started
    nights = recent_nights(journal, name)
    return [n.run for n in nights if n.run and journal.run(n.run).updated >= started]


async def keep_schedules(client: Client) -> None:
    """Give Temporal back the schedules that it has lost, and report the nights that never ran."""
    while True:
        try:
            every = await asyncio.to_thread(all_schedules, context().journal)
            for schedule in every:
                await asyncio.to_thread(_tell, schedule.name)
            await asyncio.gather(*(schedules.ensure(client, schedule) for schedule in every))
        except Exception:  # Housekeeping must not end the worker.
            _log.exception("Looking after the schedules failed")
        await asyncio.sleep(_ROUND)


def _tell(name: str) -> None:
    """Send one notification for the nights that went wrong. If it fails, a later round does."""
    journal, variables = context().journal, context().variables(night_keys.holder(name))
    with journal.write() as tx:
        timetable = Timetable(tx.connection)
        if (schedule := timetable.find(name)) is None:
            return
        timetable.record_missed(schedule, tx.now)
        urls = _urls(schedule, variables)
        recent = timetable.nights(name, tx.now) if urls else []
        owed = [night for night in recent if night.tell_at and night.tell_at <= tx.now]
        for night in owed:  # So that no other worker sends it meanwhile.
            timetable.record(night.but(tell_at=tx.now + _TELL_AGAIN))
    if owed and _send(schedule, owed, urls):
        with journal.write() as tx:
            timetable = Timetable(tx.connection)
            for night in owed:
                timetable.record((timetable.night(name, night.due) or night).but(tell_at=None))


def _urls(schedule: Schedule, variables: Mapping[str, str]) -> list[str]:
    name, allowed = schedule.urls_env or "", limits()
    return [] if allowed and name not in allowed.secrets else variables.get(name, "").split()


def _send(schedule: Schedule, nights: list[Night], urls: list[str]) -> bool:
    lines = [describe_mishap(schedule, night) for night in nights[-_NIGHTS_NAMED:]]
    body = "\n".join([*lines, f"nightcrew schedule list {schedule.name}"])
    try:
        import apprise

        title = f"nightcrew: schedule {schedule.name} did not run"
        if apprise.Apprise(urls).notify(body, title, body_format=apprise.NotifyFormat.TEXT):
            return True
        why = "it could not be delivered"
    except Exception as failure:  # Its text could hold the URL, and so the token.
        why = f"apprise failed with {type(failure).__name__}"
    _log.warning("Schedule %s has a notification that is not sent yet: %s.", schedule.name, why)
    return False
