"""One streamed request through pydantic-ai, and the sorting of all that can go wrong with it."""

import re
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache

import httpx2
from pydantic_ai import exceptions as errors
from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import ModelResponse, PartDeltaEvent, PartStartEvent
from pydantic_ai.models import Model
from pydantic_ai.settings import ModelSettings

from activities.providers import Answer, CallFailed, Question
from activities.providers.continuing import Continuing
from activities.providers.conversion import from_library, tool_parameters
from activities.providers.shortcut import ShortcutClient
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


@dataclass
class _Exchange:
    question: Question
    unsent: Exception | None = None
    """Why the harness kept the request back. The SDK would report it as a network fault."""
    sent: bool = False


_exchange: ContextVar[_Exchange] = ContextVar("exchange")


async def _before_sending(request: httpx2.Request) -> None:
    exchange = _exchange.get()
    try:
        await exchange.question.sending(await request.aread())
    except Exception as error:
        exchange.unsent = error
        raise
    exchange.sent = True


@cache
def http_client() -> httpx2.AsyncClient:
    limits = httpx2.Limits(max_connections=None, keepalive_expiry=2)
    return ShortcutClient(event_hooks={"request": [_before_sending]}, limits=limits)


async def stream(model: Model, question: Question, settings: ModelSettings) -> Answer:
    _exchange.set(exchange := _Exchange(question))
    # Left unset, `max_tokens` can be the model's maximum. The timeout is for each read.
    settings = settings | {
        "max_tokens": question.model.max_output_tokens,
        "timeout": question.idle_limit,
    }
    model = Continuing(model, question.transcript)
    messages = model.unprepared()
    parameters = tool_parameters(question.transcript)
    opened, received = False, 0
    try:
        async with model_request_stream(
            model, messages, model_settings=settings, model_request_parameters=parameters
        ) as events:
            opened = True
            async for event in events:
                question.receiving(received := received + _length(event))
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
        raise _sorted(error, opened, question) from error
    told = (response.provider_details or {}).get("finish_reason")
    if response.state != "complete" or {response.finish_reason, told} & _BROKEN_OFF:
        raise CallFailed("outage", "the stream ended before the reply did.", billed=True)
    if told and response.finish_reason is None and str(told).lower() not in _FINISHED:
        reason = one_line(str(told))
        raise CallFailed("error", f"the reply stopped for the reason `{reason}`.", billed=True)
    return _answer(response, question)


def _length(event: object) -> int:
    piece: object = None
    if isinstance(event, PartStartEvent):
        piece = getattr(event.part, "content", None) or getattr(event.part, "args", None)
    elif isinstance(event, PartDeltaEvent):
        piece = getattr(event.delta, "content_delta", None) or getattr(
            event.delta, "args_delta", None
        )
    return len(piece.encode(errors="replace")) if isinstance(piece, str) else 0


def _sorted(error: Exception, opened: bool, question: Question) -> CallFailed:
    fault: Fault = next((fault for kind, fault in _FAULTS if isinstance(error, kind)), "outage")
    message, billed = str(error) or type(error).__name__, True
    if 300 <= (status := getattr(error.__cause__, "status_code", 0)) < 400:
        # Following it would hand the key and the code to a host that the user did not name.
        where = question.model.endpoint
        return CallFailed("account", f"HTTP {status}: {where} redirects. Mend `base_url`.")
    if isinstance(error, errors.ModelHTTPError):
        fault = _STATUSES.get(error.status_code, fault)
        body = error.body.get("error", error.body) if isinstance(error.body, dict) else error.body
        said = body.get("message", body) if isinstance(body, dict) else body
        message, billed = f"HTTP {error.status_code}: {said}", opened or error.in_stream
    elif isinstance(error, errors.ModelConnectionError):
        billed = error.phase not in ("pool", "connect")
        if not billed:
            message = f"cannot connect to {question.model.endpoint}."
        elif isinstance(error, errors.ModelTimeoutError):
            idle = format_duration(question.idle_limit)
            message = f"the stream was idle for {idle} (timeouts.model_idle)."
    if isinstance(error, errors.ModelAPIError):
        told = f"{error.provider_error_type} {error.provider_error_code} {message}"
        fault = next((fault for fault, words in _WORDINGS.items() if words.search(told)), fault)
    return CallFailed(
        fault, message, billed=billed, retry_after=getattr(error, "retry_after", None)
    )


def _answer(response: ModelResponse, question: Question) -> Answer:
    counted = response.usage
    read = min(counted.cache_read_tokens, counted.input_tokens)
    usage = Spend(
        input_tokens=counted.input_tokens,
        cache_read_tokens=read,
        cache_write_tokens=min(counted.cache_write_tokens, counted.input_tokens - read),
        output_tokens=max(counted.output_tokens, 0),
    )
    reply = from_library(response, question.transcript)
    ending = _ENDINGS.get(response.finish_reason or "", "complete")
    return Answer(reply, usage if usage.input_tokens > 0 else None, ending)
