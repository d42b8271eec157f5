"""One approved effect, such as a deploy."""

from temporalio import workflow

from activities.effects import perform_effect
from nightcrew.core.values import TolerantValue
from workflows.handover import outlive_handover
from workflows.policies import BACKGROUND_JOB, execute


class EffectRef(TolerantValue):
    run: str
    effect: str


@workflow.defn(name="Effect")
class Effect:
    """It is a workflow because an activity of `Run` would be cut off as that continues as new."""

    @workflow.run
    async def run(self, effect: EffectRef) -> None:
        await outlive_handover(perform(effect))


async def perform(ref: EffectRef) -> None:
    result = await execute(perform_effect, BACKGROUND_JOB, ref.run, summary=f"effect {ref.effect}")
    if result.wait:  # An earlier attempt may still be running.
        await workflow.sleep(result.wait)
