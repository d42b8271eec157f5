"""`answer`: a sub-agent's answer, which becomes the result of the `delegate` call."""

from activities.tools.context import ToolContext
from nightcrew.core.models.messages import Result, encode_message
from nightcrew.core.planning.stall_detectors import result_fingerprint
from nightcrew.core.state.events import Answered
from nightcrew.core.text import encodable
from nightcrew.core.tools.arguments import Prose
from nightcrew.core.values import Value


class Arguments(Value):
    text: Prose


def run(ctx: ToolContext, args: Arguments) -> str:
    agents, text = ctx.task.agents, encodable(ctx.step.redact(args.text))
    delegate = agents.delegates[agents.delegate_at_work]
    message = encode_message(Result(call=delegate.call, tool="delegate", text=text))
    answered = Answered(
        task=ctx.task.id,
        depth=delegate.depth,
        message=ctx.step.keep(message),
        size=len(message),
        result_print=result_fingerprint(text),
    )
    ctx.events.append(answered)
    return "Your answer is passed on."
