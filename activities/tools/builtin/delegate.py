"""`delegate`: hand a question to a sub-agent."""

from activities.tools.context import ToolContext
from nightcrew.core.state.events import Delegated
from nightcrew.core.tools.arguments import Prose
from nightcrew.core.values import Value


class Arguments(Value):
    question: Prose


def run(ctx: ToolContext, args: Arguments) -> str:
    task = ctx.task
    ctx.events.append(
        Delegated(task=task.id, question=args.question, call=ctx.call.id, depth=task.depth + 1)
    )
    return "The sub-agent stopped without an answer."  # Its answer replaces this.
