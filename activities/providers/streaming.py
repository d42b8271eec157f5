"""One streamed request through pydantic-ai."""

from dataclasses import dataclass, replace
from json import JSONDecodeError

from pydantic_ai.direct import model_request_stream
from pydantic_ai.messages import (
    ModelMessage,
    ModelResponse,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ThinkingPart,
)
from pydantic_ai.models import Model
from pydantic_ai.profiles import ModelProfile
from pydantic_ai.settings import ModelSettings

from activities.providers import CallFailed, Completion, CompletionRequest
from activities.providers.conversion import (
    Converter,
    Dialect,
    from_library,
    has_thought,
    tool_parameters,
)
from activities.providers.exchange import Exchange
from activities.providers.faults import causes_of, check_ending, classify, refusal_in, too_large
from activities.providers.images import ShownImages
from nightcrew.core.limits.spend import Spend
from nightcrew.core.models.capabilities import may_think
from nightcrew.core.models.messages import Reply
from nightcrew.core.state import pins
from nightcrew.core.values import digest
from nightcrew.host.http_bodies import LARGEST_MESSAGE, Oversized

NO_KEY = "none"
"""The SDKs insist on a key, and a local server ignores it."""
_MEASURE_EVERY = 1_000_000
"""Bytes of the stream, after which the reply so far is measured again."""


@dataclass(frozen=True)
class _History:
    """A transcript in pydantic-ai's form."""

    model: Model
    converter: Converter
    messages: list[ModelMessage]
    settled: int
    """The count of messages up to the last reply. Only those are safe to reuse next turn."""
    needs_escaping: bool
    """It may hold a chat template's special token, which a server could take for a real one."""


def profile_of(model: pins.Model) -> ModelProfile:
    """For a model that it does not know, the library would drop an effort or an image."""
    profile = ModelProfile()
    if model.effort:
        profile["supports_thinking"] = True
    if model.images:
        profile["supports_image_input"] = True
    return profile


async def stream(
    model: Model, request: CompletionRequest, settings: ModelSettings, dialect: Dialect
) -> Completion:
    pinned = request.model
    thinking = dialect.sends_calls_whole or dialect.hides_thinking or _may_think(request)
    exchange = Exchange(request, thinking=thinking, opens_at_once=dialect.opens_at_once)
    settings = settings | _common_settings(pinned)
    parameters = tool_parameters(request.transcript, dialect)
    opened, received, measured_at = False, 0, 0
    try:
        history = _convert(request, model, dialect)
        if history.needs_escaping:
            opening = model_request_stream(
                model,
                history.messages,
                model_settings=settings,
                model_request_parameters=parameters,
            )
        else:  # The same request, without the search of every message for special tokens.
            opening = model.request_stream(history.messages, settings, parameters)
        async with exchange.watched(), opening as events:
            opened = True
            async for event in events:
                if (silent := _may_fall_silent(event, dialect)) is not None:
                    exchange.set_thinking(silent)
                request.on_progress(received := received + _length(event))
                if exchange.size > measured_at + _MEASURE_EVERY:
                    measured_at = exchange.size
                    _check_size(events.get())
            response = events.get()
    except Exception as error:
        if exchange.unsent:
            raise exchange.unsent from None
        if not exchange.sent:
            raise CallFailed("permanent", f"the request could not be built: {error}") from error
        if oversized := next((c for c in causes_of(error) if isinstance(c, Oversized)), None):
            raise too_large(str(oversized), request) from error
        unparsed = any(isinstance(cause, JSONDecodeError) for cause in causes_of(error))
        if not (opened and unparsed and dialect.fails_on_a_cut_call):
            raise classify(error, opened, exchange) from error
        response = replace(events.get(), state="complete", finish_reason="length")
    check_ending(response, _usage(response))
    if refusal := refusal_in(response):
        raise CallFailed("refused", refusal, billed=True, usage=_usage(response))
    reply = from_library(response, request.transcript, pinned.name, dialect)
    cut_off = response.finish_reason == "length"
    return Completion(reply, _usage(response), "cut_off" if cut_off else "complete")


def _check_size(response: ModelResponse) -> None:
    """All that is kept counts: signatures, names and empty parts as well as words."""
    if sum(len(repr(part)) for part in response.parts) > LARGEST_MESSAGE:
        raise Oversized("its content", LARGEST_MESSAGE)


def _may_think(request: CompletionRequest) -> bool:
    model, messages = request.model, reversed(request.transcript.messages)
    if model.effort or may_think(model.model):
        return True
    return any(isinstance(message, Reply) and has_thought(message) for message in messages)


def _may_fall_silent(event: object, dialect: Dialect) -> bool | None:
    """Whether the model may be at work in silence after this event. None if it does not show."""
    if dialect.sends_calls_whole:  # Writing one is as silent as thinking.
        return True
    match event:
        case (
            PartStartEvent(part=TextPart(content=text))
            | PartDeltaEvent(delta=TextPartDelta(content_delta=text))
        ):
            return dialect.hides_thinking if text.strip() else None
        case PartStartEvent(part=part):
            return isinstance(part, ThinkingPart)
        case _:
            return None


def _common_settings(model: pins.Model) -> ModelSettings:
    settings = ModelSettings(max_tokens=model.max_output_tokens)  # Or it is the model's maximum.
    if model.effort:
        settings["thinking"] = model.effort
    if model.request_format > 1:
        # It explains a tag that is never sent. Added late, it would change the cached prefix.
        settings["framing_announcement"] = "never"
    return settings


def _convert(request: CompletionRequest, model: Model, dialect: Dialect) -> _History:
    """Each request repeats the one before it, so only the new messages are looked at."""
    transcript, old = request.transcript, request.transcript.cache
    images = ShownImages.of(transcript.messages, request.model.images)
    conversation = digest(request.conversation) if request.model.subscription else None
    converter = Converter(request.model.name, model.system, dialect, images, conversation)
    if not (isinstance(old, _History) and old.model is model and old.converter == converter):
        old = _History(model, converter, [], 0, needs_escaping=False)
    new = converter.to_library(transcript.messages, old.settled)
    transcript.cache = history = _History(
        model,
        converter,
        messages=[*old.messages[:-1], *new],
        settled=transcript.answered,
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
    piece = str(piece) if isinstance(piece, dict) else piece  # Gemini's arguments come parsed.
    return len(piece.encode(errors="replace")) if isinstance(piece, str) else 0


def _usage(response: ModelResponse) -> Spend | None:
    counted = response.usage
    read = min(counted.cache_read_tokens, counted.input_tokens)
    usage = Spend(
        input_tokens=counted.input_tokens,
        cache_read_tokens=read,
        cache_write_tokens=min(counted.cache_write_tokens, counted.input_tokens - read),
        output_tokens=max(counted.output_tokens, 0),
        usd=max(float(counted.cost or 0), 0) if response.provider_name == "openrouter" else 0,
    )
    return usage if usage.input_tokens > 0 else None
