"""What a step did, in a few redacted lines, for people who read Temporal's history."""

from collections.abc import Callable

from activities.step.context import StepContext
from nightcrew.core.errors import Problem
from nightcrew.core.models.messages import Message, Reply, decode_message
from nightcrew.core.planning.failures import Failure
from nightcrew.core.planning.plans import Preview
from nightcrew.core.state import events as e
from nightcrew.core.text import clip, one_line, printable
from nightcrew.core.values import BlobId
from nightcrew.journal.attempts import Done
from nightcrew.views.log import describe_event

_CHARACTERS = 300


def preview(ctx: StepContext, result: Done | Failure) -> Preview:
    try:
        return short_preview(ctx.redact, _command(ctx), _result(ctx, result))
    except Problem as problem:  # The step is recorded, and must not be taken again for this.
        return Preview(command=ctx.attempt.intent.does, result=one_line(str(problem)))


def short_preview(redact: Callable[[str], str], command: str, result: str) -> Preview:
    def short(text: str) -> str:
        # Redacted first: a secret that was cut in two would no longer be recognised.
        return printable(clip(redact(text).strip(), _CHARACTERS))

    return Preview(command=short(command), result=short(result))


def _command(ctx: StepContext) -> str:
    task, intent = ctx.task, ctx.attempt.intent
    match intent.does:
        case "model" | "compact":
            return f"{intent.model}, as the {task.role}: about {task.conversation.tokens:,} tokens"
        case "tool":
            reply = _message(ctx, str(task.conversation.reply))
            assert isinstance(reply, Reply)
            call = reply.calls[task.conversation.answered]
            return f"{call.tool} {call.arguments}"
        case "test":
            return ctx.run.test_command(task)
        case "prepare":
            return ctx.run.settings.setup or "check out"
        case _:
            return intent.does


def _result(ctx: StepContext, result: Done | Failure) -> str:
    if isinstance(result, Failure):
        return f"failed ({result.fault}): {result.error}"
    match outcome := result.outcome:
        case e.ModelReplied():
            text = _message(ctx, outcome.message).text
            return "\n".join([text, *(f"-> {call}" for call in outcome.calls)])
        case e.ToolFinished():
            return _message(ctx, outcome.message).text
        case e.Compacted():
            return _message(ctx, outcome.summary).text
        case e.Tested():
            output = ctx.kept(outcome.result.output).decode(errors="replace")
            return f"{outcome.result.outcome}\n{output}"
        case _:
            return f"{outcome.kind} {describe_event(outcome)}"


def _message(ctx: StepContext, id: BlobId) -> Message:
    return decode_message(ctx.kept(id))
