"""Which kind of fault each failure of a provider is."""

import re
from collections.abc import Iterator

from pydantic_ai import exceptions as errors
from pydantic_ai.messages import ModelResponse

from activities.providers import CallFailed, CompletionRequest
from activities.providers.exchange import Exchange
from nightcrew.core.durations import format_duration
from nightcrew.core.limits.spend import Spend
from nightcrew.core.state.events import Fault
from nightcrew.core.text import one_line
from nightcrew.host.http_bodies import LARGEST_MESSAGE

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
        r"(exceed|longer than|greater than|maximum)[^.\n]{0,40}"
        r"(context[ _](length|window|size|limit)|(model|prompt) length)"
        r"|context[ _](length|window|size)[^.\n]{0,20}(exceeded|is only)"
        r"|(prompt|input)[^.\n]{0,30} is too long|input token count[^.\n]{0,20} exceeds"
        r"|request too large for",  # Over OpenAI's tokens per minute: a 429 that no wait mends.
        re.IGNORECASE,
    ),
    "account": re.compile(r"insufficient_quota|credit balance is too low", re.IGNORECASE),
    "refused": re.compile(
        r"\b(invalid_prompt|content_filter|content_policy_violation|cyber_policy)\b"
        r"|input was flagged|blocked by content filtering"
    ),
}
_STATUSES: dict[int, Fault] = {413: "overflow", 501: "permanent"}


def classify(error: Exception, opened: bool, exchange: Exchange) -> CallFailed:
    request = exchange.request
    if 300 <= exchange.status < 400:
        # Following it would hand the key and the code to a host that the user did not name.
        where = request.model.endpoint
        return CallFailed("account", f"HTTP {exchange.status}: {where} redirects. Mend `base_url`.")
    fault: Fault = next((fault for kind, fault in _FAULTS if isinstance(error, kind)), "outage")
    message, billed = str(error) or type(error).__name__, True
    if isinstance(error, errors.ModelHTTPError):
        fault = _STATUSES.get(error.status_code, fault)
        message = f"HTTP {error.status_code}: {_explanation(error.body)}"
        billed = opened or error.in_stream
    elif isinstance(error, errors.ModelConnectionError) and error.phase in ("pool", "connect"):
        message, billed = f"cannot connect to {request.model.endpoint}.", False
    elif isinstance(error, TimeoutError | errors.ModelTimeoutError):
        idle = format_duration(request.idle_limit)
        message = f"the stream was idle for {idle} (timeouts.model_idle)."
    if isinstance(error, errors.ModelAPIError):
        passed_on = _explanation(getattr(error.__cause__, "body", ""))
        reported = f"{error.provider_error_type} {error.provider_error_code} {message} {passed_on}"
        fault = next((fault for fault, words in _WORDINGS.items() if words.search(reported)), fault)
    return CallFailed(
        fault, message, billed=billed, retry_after=getattr(error, "retry_after", None)
    )


def too_large(why: str, request: CompletionRequest) -> CallFailed:
    """It is charged as a full-length reply. The provider may charge more, so there is no retry."""
    request.on_progress(LARGEST_MESSAGE)
    return CallFailed("permanent", f"the reply was cut off, as {why}.", billed=True)


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__


def _explanation(body: object) -> str:
    match body:
        case [only] | {"error": only}:
            return _explanation(only)
        case {"message": message, "metadata": {"raw": upstream}}:  # OpenRouter's own says little.
            return f"{message}: {upstream}"
        case {"message": message}:
            return str(message)
        case _:
            return str(body)


def check_ending(response: ModelResponse, usage: Spend | None) -> None:
    """Raises `CallFailed` for a stream that did not end as a reply does."""
    reported = (response.provider_details or {}).get("finish_reason")
    failed = response.finish_reason == "error"
    if response.state != "complete" or reported in _BROKEN_OFF or (failed and not reported):
        raise CallFailed("outage", "the stream ended before the reply did.", billed=True)
    unknown = response.finish_reason is None and str(reported or "stop").lower() not in _FINISHED
    if failed or unknown:
        what = f"the reply stopped for the reason `{one_line(str(reported))}`."
        counted = usage if usage and usage.output_tokens else None
        raise CallFailed("error", what, billed=True, usage=counted)


def refusal_in(response: ModelResponse) -> str | None:
    """The category and the explanation, as far as the provider gave them."""
    if response.finish_reason != "content_filter":
        return None
    details = response.provider_details or {}
    ratings = details.get("safety_ratings") or ()
    categories = [
        details.get("refusal_category") or details.get("block_reason"),
        *(rating.get("category") for rating in ratings if rating.get("blocked")),
    ]
    named = ", ".join(str(getattr(one, "value", one)) for one in categories if one)
    why = details.get("refusal") or details.get("block_reason_message") or ""
    category = named or details.get("finish_reason") or "refusal"
    return one_line(f"refused ({category}). {why}".strip(), 500)
