"""The step that runs one of the model's tool calls, and gives it exactly one result.

`call_tool` is the activity. `run_step` records its intent, runs `run_next_call` in a thread, and
records what that returns. `_dispatch` calls the handler that `registry.TOOLS` names, which is `run`
in `builtin/TOOL.py`, or else the MCP server that has the tool.
"""

from temporalio import activity

from activities.runtime.this_worker import this_worker
from activities.step.attempt import in_thread, run_step
from activities.step.context import StepContext
from activities.tools.context import ToolContext
from activities.tools.guides import render_guides, unseen_guides
from activities.tools.mcp_tools import call_remote, remote_tools
from activities.tools.parsing import arguments_of, fingerprint, parse_call
from activities.tools.registry import TOOLS, tools_of
from nightcrew.core.durations import format_duration
from nightcrew.core.errors import BadInput
from nightcrew.core.models.messages import Call, Result, decode_reply, encode_message, size_of
from nightcrew.core.planning.failures import Failure
from nightcrew.core.planning.plans import Step, TaskPlan
from nightcrew.core.planning.stall_detectors import result_fingerprint
from nightcrew.core.state.events import ToolFinished
from nightcrew.core.state.task import Task
from nightcrew.core.text import encodable
from nightcrew.core.tools.mcp import result_from_decision
from nightcrew.journal.attempts import Done

_CUT_OFF = (
    "Not run: your reply was cut off at the output limit, so none of its calls ran. "
    "Make them again in smaller pieces."
)


@activity.defn(name="call_tool")
async def call_tool(step: Step) -> TaskPlan:
    return await run_step(step, in_thread(run_next_call))


def run_next_call(step: StepContext) -> Done | Failure:
    call, *later = unanswered_calls(step.task)
    changing = any(TOOLS[other.tool].changes_files for other in later if other.tool in TOOLS)
    ctx = ToolContext(step, call, later_calls_change_files=changing)
    result = _dispatch(ctx)
    return _finished(ctx, result) if isinstance(result, str) else result


def unanswered_calls(task: Task) -> tuple[Call, ...]:
    reply = decode_reply(this_worker().journal.blob(str(task.conversation.reply)))
    return reply.calls[task.conversation.answered :]


def _dispatch(ctx: ToolContext) -> str | Done | Failure:
    """The call's result. Only a call to an MCP server can end its step without one."""
    run, task, call = ctx.run, ctx.task, ctx.call
    if task.conversation.cut_off:
        ctx.invalid = True
        return _CUT_OFF
    if decided := result_from_decision(task):
        return decided

    builtin = [tool.name for tool in tools_of(run, task)]
    remote = {} if call.tool in builtin else remote_tools(run, task)
    names = [*builtin, *remote]
    try:
        args = arguments_of(call) if call.tool in remote else parse_call(task.role, call, names)
    except BadInput as error:
        ctx.invalid = True
        return f"Error: {error}\nNothing was run."

    try:
        if ctx.time_left <= 0:
            after = format_duration(run.settings.timeouts.turn)
            raise BadInput(f"Not run: this turn timed out after {after}. Call it in the next.")
        if isinstance(args, dict):
            return call_remote(ctx, remote[call.tool], args)
        return TOOLS[call.tool].handler(ctx, args)
    except BadInput as error:
        ctx.failed = True
        return f"Error: {error}"


def _finished(ctx: ToolContext, result: str) -> Done:
    step, call = ctx.step, ctx.call
    text = step.redact(result)
    parts = [text, *(f"[{remark}]" for remark in ctx.remarks)]
    if guides := unseen_guides(ctx.task, ctx.touched):
        room = ctx.run.pins.context_cap(ctx.task.role) // 2
        parts.append(render_guides(ctx.run, ctx.task, guides, room))
    whole = encodable("\n\n".join(parts))
    message = Result(call=call.id, tool=call.tool, text=whole, image=ctx.image)
    finished = ToolFinished(
        task=ctx.task.id,
        tool=call.tool[:100],
        message=step.keep(encode_message(message)),
        size=size_of(message),
        call_print=fingerprint(ctx.task.role, call),
        result_print=result_fingerprint(encodable(text) + (ctx.image.base64 if ctx.image else "")),
        invalid=ctx.invalid,
        failed=ctx.failed,
        stopped=ctx.stopped,
        snapshot=ctx.snapshot,
        pack=step.keep(ctx.pack) if ctx.pack else None,
        left_out=ctx.left_out,
        guides=tuple(guides),
    )
    return Done(finished, ctx.events)
