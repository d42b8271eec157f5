"""`give_up`: end the task unfinished, and put it on the shelf."""

from activities.tools.context import ToolContext
from nightcrew.core.state.events import GaveUp
from nightcrew.core.tools.arguments import Prose
from nightcrew.core.values import Value


class Arguments(Value):
    reason: Prose


def run(ctx: ToolContext, args: Arguments) -> str:
    ctx.events.append(GaveUp(task=ctx.task.id, reason=args.reason))
    return "Noted. The task goes to the maintainer, with your work so far."
