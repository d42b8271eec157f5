"""`answer`: the coder's finding, in place of a change, or what a sub-agent has found out."""

from activities.tools.context import ToolContext
from nightcrew.core.errors import BadInput
from nightcrew.core.models.messages import Result, encode_message
from nightcrew.core.planning.stall_detectors import result_fingerprint
from nightcrew.core.state.events import Answered, Concluded
from nightcrew.core.text import encodable, listed
from nightcrew.core.tools.arguments import Prose
from nightcrew.core.values import Value
from nightcrew.workspace.git.changes import open_scratch_repo


class Arguments(Value):
    text: Prose


def run(ctx: ToolContext, args: Arguments) -> str:
    text = encodable(ctx.step.redact(args.text))
    return _pass_on(ctx, text) if ctx.task.role == "subagent" else _hand_in(ctx, text)


def _hand_in(ctx: ToolContext, text: str) -> str:
    task = ctx.task
    ctx.check_may_hand_in()
    if task.delivery.released or task.phase != "coding":
        raise BadInput("You have handed in work already. Use `submit`, and say this with it.")
    assert task.files.start and task.files.snapshot
    with open_scratch_repo(ctx.step.mirror, ctx.step.packs()) as scratch:
        changed = scratch.git.changed(task.files.start.snapshot, task.files.snapshot)
    if changed:
        raise BadInput(
            f"An answer delivers no files, and you have changed {listed(changed)}. Undo that, or "
            "call `submit` if the brief asks for a change."
        )
    ctx.events.append(Concluded(task=task.id, text=text))
    return "Handed in. It will now be reviewed."


def _pass_on(ctx: ToolContext, text: str) -> str:
    """It becomes the result of the `delegate` call."""
    agents = ctx.task.agents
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
