"""The Temporal Schedule that starts each scheduled run."""

from contextlib import suppress
from datetime import timedelta

from temporalio import client as temporal

from nightcrew.core.schedules.schedule import Schedule
from nightcrew.service.client import rpc_errors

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
            # The journal prevents overlap. Here, a run that found no worker would block the next.
            overlap=temporal.ScheduleOverlapPolicy.ALLOW_ALL,
            catchup_window=timedelta(seconds=schedule.catch_up),
        ),
    )
    refused = f"Temporal would not take schedule {id}"
    with rpc_errors(refused), suppress(temporal.ScheduleAlreadyRunningError):
        await client.create_schedule(id, wanted)


async def delete(client: temporal.Client, schedule: Schedule) -> None:
    id = temporal_id(schedule)
    with rpc_errors(f"Temporal would not delete schedule {id}", missing_ok=True):
        await client.get_schedule_handle(id).delete()
