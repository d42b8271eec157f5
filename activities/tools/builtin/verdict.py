"""`verdict`: the reviewer accepts or rejects the change."""

from activities.tools.context import ToolContext
from nightcrew.core.errors import BadInput
from nightcrew.core.review.criteria import with_criteria
from nightcrew.core.state.events import Reviewed
from nightcrew.core.tools.arguments import Verdict


def run(ctx: ToolContext, args: Verdict) -> str:
    task = ctx.task
    if task.phase != "reviewing":
        raise BadInput("You have given your verdict already, and it stands.")
    if args.accept:
        ctx.check_no_earlier_call_failed()
    # It is asked for the criteria once: a model that cannot judge them is flagged, not shelved.
    insist = not task.agents.reviewer.verdicts and not ctx.run.pins.models["reviewer"][0].script
    ctx.events.append(Reviewed(task=task.id, verdict=with_criteria(task.spec.brief, args, insist)))
    return "Your verdict is recorded."
