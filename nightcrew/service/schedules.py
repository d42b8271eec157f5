"""The Temporal Schedule that starts each night."""

from contextlib import suppress
from datetime import timedelta

from temporalio import client as temporal
from temporalio.service import RPCError, RPCStatusCode

from nightcrew.core.errors import Unavailable
from nightcrew.core.schedules.schedule import Schedule

WORKFLOW = "Nightly"


def temporal_id(schedule: Schedule) -> str:
    return f"{schedule.queue}/{schedule.name}"


async def ensure(client: temporal.Client, schedule: Schedule) -> None:
    """Create it in Temporal, unless it is there."""
    at, id = schedule.at, temporal_id(schedule)
    hour, minute = [temporal.ScheduleRange(at.hour)], [temporal.ScheduleRange(at.minute)]
    wanted = temporal.Schedule(
        action=temporal.ScheduleActionStartWorkflow(
            WORKFLOW, schedule.name, id=id, task_queue=schedule.queue
        ),
        spec=temporal.ScheduleSpec(
            calendars=[temporal.ScheduleCalendarSpec(hour=hour, minute=minute)],
            time_zone_name=schedule.zone,
        ),
        policy=temporal.SchedulePolicy(
            # The journal keeps nights apart. Here, one that found no worker would bar the next.
            overlap=temporal.ScheduleOverlapPolicy.ALLOW_ALL,
            catchup_window=timedelta(seconds=schedule.catch_up),
        ),
    )
    try:
        with suppress(temporal.ScheduleAlreadyRunningError):
            await client.create_schedule(id, wanted)
    except RPCError as error:
        raise Unavailable(f"Temporal would not take schedule {id}: {error.message}") from None


async def delete(client: temporal.Client, schedule: Schedule) -> None:
    id = temporal_id(schedule)
    try:
        await client.get_schedule_handle(id).delete()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise Unavailable(f"Temporal would not delete schedule {id}: {error.message}") from None
