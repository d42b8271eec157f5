"""One streamed request through pydantic-ai, with each way that it can fail classified."""

import re
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache

import httpx2
from pydantic_ai import exceptions as errors
from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import ModelMessage, ModelResponse, PartDeltaEvent, PartStartEvent
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from activities.model.transcripts import Transcript
from activities.providers import CallFailed, Completion, CompletionRequest
from activities.providers.conversion import (
    LENIENT,
    Dialect,
    from_library,
    to_library,
    tool_parameters,
)
from nightcrew.core.durations import format_duration
from nightcrew.core.limits.spend import Spend
from nightcrew.core.state.events import Ending, Fault
from nightcrew.core.text import one_line

NO_KEY = "none"
"""The SDKs insist on a key, and a local server ignores it."""
_LONGEST_REPLY = 8 * 2**20
_ENDINGS: dict[str, Ending] = {"length": "cut_off", "content_filter": "refused"}
_BROKEN_OFF = {"error", "abort"}  # As gateways and vLLM end a chat stream that has failed.
_FINISHED = {"stop", "eos", "eos_token", "end_turn", "stop_sequence", "tool_use", "function_call"}
"""What local servers and gateways call a whole reply, beyond the words that the library knows."""
_FAULTS: tuple[tuple[type[Exception], Fault], ...] = (
    (errors.ModelRateLimitError, "rate_limit"),
    (errors.ModelQuotaExceededError, "account"),
    (errors.ModelAuthenticationError, "account"),
    (errors.ModelNotFoundError, "account"),
    (errors.ModelContextWindowExceededError, "overflow"),
    (errors.ModelRequestRejectedError, "permanent"),
)
# The library knows each provider's wording only on that provider's protocol. Gateways and local
# servers pass it on over any, and under any status.
_WORDINGS: dict[Fault, re.Pattern[str]] = {
    "overflow": re.compile(
        r"context_length_exceeded|maximum context length|exceeds the context window"
        r"|prompt is too long"
        r"|exceed_context_size_error|context size has been exceeded"  # llama-server
        r"|request too large for",  # Over OpenAI's tokens per minute: a 429 that no wait mends.
        re.IGNORECASE,
    ),
    "account": re.compile(r"insufficient_quota|credit balance is too low", re.IGNORECASE),
    "permanent": re.compile(r"\binvalid_prompt\b"),
}
_STATUSES: dict[int, Fault] = {413: "overflow", 501: "permanent"}


@dataclass(frozen=True)
class _History:
    """A transcript in pydantic-ai's form."""

    model: Model
    messages: list[ModelMessage]
    settled: int
    """The count of messages up to the last reply. Only those are safe to reuse next turn."""
    needs_escaping: bool
    """It may hold a chat template's special token, which a server could take for a real one."""


@dataclass
class _Exchange:
    request: CompletionRequest
    unsent: Exception | None = None
    """What `before_send` raised. The SDK would report it as a network fault."""
    sent: bool = False


_exchange: ContextVar[_Exchange] = ContextVar("exchange")


async def _before_send(outgoing: httpx2.Request) -> None:
    exchange = _exchange.get()
    try:
        await exchange.request.before_send(await outgoing.aread())
    except Exception as error:
        exchange.unsent = error
        raise
    exchange.sent = True


@cache
def http_client() -> httpx2.AsyncClient:
    limits = httpx2.Limits(max_connections=None, keepalive_expiry=2)
    return httpx2.AsyncClient(event_hooks={"request": [_before_send]}, limits=limits)


async def stream(
    model: Model, request: CompletionRequest, settings: ModelSettings, dialect: Dialect = LENIENT
) -> Completion:
    _exchange.set(exchange := _Exchange(request))
    # Left unset, `max_tokens` can be the model's maximum. The timeout is for each read.
    settings = settings | {
        "max_tokens": request.model.max_output_tokens,
        "timeout": request.idle_limit,
    }
    parameters = tool_parameters(request.transcript)
    opened, received = False, 0
    try:
        history = _convert(request.transcript, model, dialect)
        if history.needs_escaping:
            opening = model_request_stream(
                model,
                history.messages,
                model_settings=settings,
                model_request_parameters=parameters,
            )
        else:  # The same request, without the search of every message for special tokens.
            opening = model.request_stream(history.messages, settings, parameters)
        async with opening as events:
            opened = True
            async for event in events:
                request.on_progress(received := received + _length(event))
                if received > _LONGEST_REPLY:
                    raise CallFailed(
                        "permanent", "the reply ignores `max_output_tokens`.", billed=True
                    )
            response = events.get()
    except CallFailed:
        raise
    except Exception as error:
        if exchange.unsent:
            raise exchange.unsent from None
        if not exchange.sent:
            raise CallFailed("permanent", f"the request could not be built: {error}") from error
        raise _classify(error, opened, request) from error
    reported = (response.provider_details or {}).get("finish_reason")
    if response.state != "complete" or {response.finish_reason, reported} & _BROKEN_OFF:
        raise CallFailed("outage", "the stream ended before the reply did.", billed=True)
    if reported and response.finish_reason is None and str(reported).lower() not in _FINISHED:
        reason = one_line(str(reported))
        raise CallFailed("error", f"the reply stopped for the reason `{reason}`.", billed=True)
    return _completion(response, request)


def _convert(transcript: Transcript, model: Model, dialect: Dialect) -> _History:
    """Each request repeats the one before it, so only the new messages are looked at."""
    old = transcript.cache
    if not (isinstance(old, _History) and old.model is model):
        old = _History(model, [], 0, needs_escaping=False)
    new = to_library(transcript.messages[old.settled :], model.system, dialect)
    transcript.cache = history = _History(
        model,
        messages=[*old.messages[:-1], *new],
        settled=len(transcript.messages) - len(new[-1].parts),
        needs_escaping=old.needs_escaping or model.prepare_messages(new) != new,
    )
    return history


def _length(event: object) -> int:
    piece: object = None
    if isinstance(event, PartStartEvent):
        piece = getattr(event.part, "content", None) or getattr(event.part, "args", None)
    elif isinstance(event, PartDeltaEvent):
        piece = getattr(event.delta, "content_delta", None) or getattr(
            event.delta, "args_delta", None
        )
    return len(piece.encode(errors="replace")) if isinstance(piece, str) else 0


def _classify(error: Exception, opened: bool, request: CompletionRequest) -> CallFailed:
    fault: Fault = next((fault for kind, fault in _FAULTS if isinstance(error, kind)), "outage")
    message, billed = str(error) or type(error).__name__, True
    if 300 <= (status := getattr(error.__cause__, "status_code", 0)) < 400:
        # Following it would hand the key and the code to a host that the user did not name.
        where = request.model.endpoint
        return CallFailed("account", f"HTTP {status}: {where} redirects. Mend `base_url`.")
    if isinstance(error, errors.ModelHTTPError):
        fault = _STATUSES.get(error.status_code, fault)
        body = error.body.get("error", error.body) if isinstance(error.body, dict) else error.body
        detail = body.get("message", body) if isinstance(body, dict) else body
        message, billed = f"HTTP {error.status_code}: {detail}", opened or error.in_stream
    elif isinstance(error, errors.ModelConnectionError):
        billed = error.phase not in ("pool", "connect")
        if not billed:
            message = f"cannot connect to {request.model.endpoint}."
        elif isinstance(error, errors.ModelTimeoutError):
            idle = format_duration(request.idle_limit)
            message = f"the stream was idle for {idle} (timeouts.model_idle)."
    if isinstance(error, errors.ModelAPIError):
        reported = f"{error.provider_error_type} {error.provider_error_code} {message}"
        fault = next((fault for fault, words in _WORDINGS.items() if words.search(reported)), fault)
    return CallFailed(
        fault, message, billed=billed, retry_after=getattr(error, "retry_after", None)
    )


def _completion(response: ModelResponse, request: CompletionRequest) -> Completion:
    counted = response.usage
    read = min(counted.cache_read_tokens, counted.input_tokens)
    usage = Spend(
        input_tokens=counted.input_tokens,
        cache_read_tokens=read,
        cache_write_tokens=min(counted.cache_write_tokens, counted.input_tokens - read),
        output_tokens=max(counted.output_tokens, 0),
    )
    reply = from_library(response, request.transcript)
    ending = _ENDINGS.get(response.finish_reason or "", "complete")
    return Completion(reply, usage if usage.input_tokens > 0 else None, ending)
