"""A Claude subscription, through the unmodified Claude Code, which signs its own requests.

To the program, our tools are those of an MCP server whose calls take until the next turn. So each
one is still a step of ours, in our sandbox. `guard` keeps it from making any call of its own.
"""

import asyncio
import time

from pydantic_ai.models.claude_agent import ClaudeAgentModel
from pydantic_ai.settings import ModelSettings

from activities.providers import CallFailed, Completion, CompletionRequest
from activities.providers.claude_agent.sessions import model_on, session_for
from activities.providers.conversion import Dialect, finish_reason_of
from activities.providers.faults import too_large
from activities.providers.streaming import stream
from nightcrew.core.errors import Missing
from nightcrew.core.models.messages import Result
from nightcrew.host import claude_code

_DIALECT = Dialect(
    plain_call_ids=True,
    signed_thinking_only=True,
    opens_at_once=True,
    sends_calls_whole=True,
    fails_on_a_cut_call=True,
    note_on_tools=(
        "Your tools' names begin with `mcp__pydantic_ai__`. They run in the repository, in a "
        "sandbox. Ignore the working directory and the platform that a reminder names."
    ),
)
_LARGEST_RESULTS = 45_000
"""Characters. A running process would save more to a file, and show the model only the start."""
_LINE_TOO_LONG = "JSON message exceeded maximum buffer size"
_TRUST = 600
"""Seconds for which a check of the version and the login holds."""
_checked: dict[str, float] = {}


async def complete(request: CompletionRequest) -> Completion:
    if request.offline:
        return await _ask(model_on(request, None), request)
    try:
        await asyncio.to_thread(_check)
    except Missing as missing:
        raise CallFailed("account", str(missing)) from None
    async with session_for(request, fresh=_new_results(request) > _LARGEST_RESULTS) as session:
        completion = await _ask(session.model, request)
        regular = "tool_call" if completion.reply.calls else "stop"
        if request.goes_on and finish_reason_of(completion.reply) == regular:
            session.keep_while(request.goes_on)
        return completion


def _check() -> None:
    if _checked.get(program := claude_code.program(), -_TRUST) + _TRUST <= time.monotonic():
        claude_code.check()
        _checked[program] = time.monotonic()


def _new_results(request: CompletionRequest) -> int:
    new = request.transcript.messages[request.transcript.answered :]
    results = [message for message in new if isinstance(message, Result)]
    return sum(len(r.text) + (len(r.image.base64) if r.image else 0) for r in results)


async def _ask(model: ClaudeAgentModel, request: CompletionRequest) -> Completion:
    try:
        completion = await stream(model, request, ModelSettings(), _DIALECT)
    except CallFailed as failed:
        if failed.fault == "rate_limit" and failed.retry_after is not None:
            failed.fault = "usage_limit"  # Only that comes with the time of its reset.
        elif failed.billed and _LINE_TOO_LONG in str(failed):
            raise too_large("one event is over the Agent SDK's limit of 1 MB", request) from None
        elif str(failed).startswith("HTTP 401"):
            _checked.clear()
            raise CallFailed("account", f"{failed} {claude_code.how_to_sign_in()}") from None
        raise
    if finish_reason_of(completion.reply) is None:  # The program rounds off a broken stream.
        raise CallFailed("outage", "the stream ended before the reply did.", billed=True)
    return completion
