"""What a Temporal Schedule starts each night. It starts that night's `Run`."""

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from activities.schedules.scheduler import Trigger, start_scheduled_run
from nightcrew.core.schedules.schedule import ScheduledRun
from nightcrew.service.schedules import WORKFLOW
from workflows.policies import BOOKKEEPING, execute

_DUE = SearchAttributeKey.for_datetime("TemporalScheduledStartTime")


@workflow.defn(name=WORKFLOW)
class Nightly:
    """Ends once the `Run` has begun, so that a run at the human gate holds up no later one."""

    @workflow.run
    async def run(self, schedule: str) -> ScheduledRun:
        info = workflow.info()
        due = info.typed_search_attributes.get(_DUE)
        trigger = Trigger(
            schedule=schedule,
            due=(due or info.workflow_start_time).timestamp(),
            by_hand=due is None,
        )
        while (plan := await execute(start_scheduled_run, BOOKKEEPING, trigger)).again_in:
            await workflow.sleep(plan.again_in)
        return plan.night
