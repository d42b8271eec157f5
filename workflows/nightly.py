"""The launcher that a Temporal Schedule starts each night."""

from temporalio import workflow
from temporalio.common import SearchAttributeKey

from activities.schedules.scheduler import Call, begin_night
from nightcrew.core.schedules.schedule import Night
from nightcrew.service.schedules import WORKFLOW
from workflows.policies import keep_books

_DUE = SearchAttributeKey.for_datetime("TemporalScheduledStartTime")


@workflow.defn(name=WORKFLOW)
class Nightly:
    """Ends once the night's `Run` has begun, so that a run at the gate holds up no later night."""

    @workflow.run
    async def run(self, schedule: str) -> Night:
        info = workflow.info()
        due = info.typed_search_attributes.get(_DUE)
        call = Call(
            schedule=schedule,
            due=(due or info.workflow_start_time).timestamp(),
            by_hand=due is None,
        )
        while (picture := await keep_books(begin_night, call)).again_in:
            await workflow.sleep(picture.again_in)
        return picture.night
