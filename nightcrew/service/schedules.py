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
    id = temporal_id(schedule)
    if at := schedule.at:
        hour, minute = [temporal.ScheduleRange(at.hour)], [temporal.ScheduleRange(at.minute)]
        daily = temporal.ScheduleCalendarSpec(hour=hour, minute=minute)
        spec = temporal.ScheduleSpec(calendars=[daily], time_zone_name=schedule.zone)
        # The journal prevents overlap. Here, a run that found no worker would block the next.
        overlap = temporal.ScheduleOverlapPolicy.ALLOW_ALL
    else:
        interval = temporal.ScheduleIntervalSpec(timedelta(seconds=schedule.every or 0))
        spec = temporal.ScheduleSpec(intervals=[interval])
        overlap = temporal.ScheduleOverlapPolicy.SKIP  # One look waits for a worker, not hundreds.
    wanted = temporal.Schedule(
        action=temporal.ScheduleActionStartWorkflow(
            WORKFLOW, schedule.name, id=id, task_queue=schedule.queue
        ),
        spec=spec,
        policy=temporal.SchedulePolicy(
            overlap=overlap, catchup_window=timedelta(seconds=schedule.catch_up)
        ),
    )
    refused = f"Temporal would not take schedule {id}"
    with rpc_errors(refused), suppress(temporal.ScheduleAlreadyRunningError):
        await client.create_schedule(id, wanted, trigger_immediately=at is None)


async def delete(client: temporal.Client, schedule: Schedule) -> None:
    id = temporal_id(schedule)
    with rpc_errors(f"Temporal would not delete schedule {id}", missing_ok=True):
        await client.get_schedule_handle(id).delete()
