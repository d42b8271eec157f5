"""Converting between the journal's messages and pydantic-ai's.

Whatever a model replies, the conversation that is sent next must be valid for a strict server.
"""

import json
import re
from base64 import b64decode
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace

from pydantic import TypeAdapter
from pydantic_ai import messages as library
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from activities.model.transcripts import Transcript
from activities.providers.images import ShownImages
from nightcrew.core.models.messages import Call, Message, Reply, Result, System, User
from nightcrew.core.values import digest

_RESPONSE = TypeAdapter(library.ModelResponse)
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_PLAIN_ID = re.compile(r"[A-Za-z0-9_-]+")
_EMPTY_REPLY = "(no reply)"
_AUTHOR = "nightcrew_model"
NO_SIGNATURE = "skip_thought_signature_validator"
"""What Gemini takes in place of its signature, on a call that it did not make."""


@dataclass(frozen=True)
class Dialect:
    """How a provider differs from the others, in what it refuses and in how it streams."""

    plain_call_ids: bool = False
    """It rejects an id such as `functions.bash:0`, which the model that made it needs."""
    signed_thinking_only: bool = False
    thinking_needs_sequel: bool = False
    """It rejects thinking that no text or call of the same reply follows."""
    complete_calls: Callable[[library.ModelResponse, str], None] | None = None
    """Adds what it demands of a reply with calls, and another model's lacks. Given its name."""
    opens_at_once: bool = False
    """Its stream begins before the model thinks."""
    hides_thinking: bool = False
    """Any of its models may be thinking unseen, until it begins a call."""
    sends_calls_whole: bool = False
    fails_on_a_cut_call: bool = False
    """A reply that is cut off in a call's arguments ends in a JSON error."""
    takes_instructions: bool = False
    """It has a field for the system prompt, and refuses a system message."""
    note_on_tools: str = ""
    """Added to the system prompt."""


def tool_parameters(transcript: Transcript, dialect: Dialect) -> ModelRequestParameters:
    system = transcript.messages[0]
    assert isinstance(system, System)
    return ModelRequestParameters(
        function_tools=[
            ToolDefinition(
                name=t.name,
                description=t.description,
                parameters_json_schema=t.parameters,
                strict=False,
            )
            for t in system.tools
        ],
        instruction_parts=[library.InstructionPart(system.text)] * dialect.takes_instructions,
    )


@dataclass(frozen=True)
class Converter:
    """Writes a conversation for one model."""

    model: str
    provider: str
    """As the library names it."""
    dialect: Dialect
    images: ShownImages
    conversation: str | None = None
    """By this, a subscription's provider tells that a request continues an earlier one."""

    def to_library(self, messages: Sequence[Message], start: int) -> list[library.ModelMessage]:
        """All between two replies goes in one request, as Anthropic requires of results."""
        converted: list[library.ModelMessage] = []
        parts: list[library.ModelRequestPart] = []
        for place, message in enumerate(messages[start:], start):
            match message:
                case System():
                    note = self.dialect.note_on_tools * bool(message.tools)
                    text = "\n\n".join(filter(None, [message.text, note]))
                    parts += [library.SystemPromptPart(text)] * (
                        not self.dialect.takes_instructions
                    )
                case User():
                    parts.append(library.UserPromptPart(message.text))
                case Result():
                    parts.append(self._result(message, place))
                case Reply():
                    converted += [library.ModelRequest(parts), self._reply(message, place)]
                    parts = []
        return [*converted, library.ModelRequest(parts, conversation_id=self.conversation)]

    def _result(self, result: Result, place: int) -> library.ToolReturnPart:
        content: str | list[str | library.BinaryContent] = result.text
        if image := result.image:
            if note := self.images.instead_of(image, place):
                content = f"{result.text}\n{note}"
            else:
                binary = library.BinaryContent(b64decode(image.base64), media_type=image.media_type)
                content = [result.text, binary]
        return library.ToolReturnPart(result.tool, content, _wire_id(result.call, self.dialect))

    def _reply(self, reply: Reply, place: int) -> library.ModelResponse:
        """A fallback or a reloaded setting can hand one model what another has said."""
        response = _response(reply)
        author = (response.metadata or {}).get(_AUTHOR, self.model)
        if author != self.model or place < self.images.changed_at:
            response = _unsigned(response)
        parts: list[library.ModelResponsePart] = []
        for part in response.parts:
            if isinstance(part, library.ThinkingPart):
                unsigned = self.dialect.signed_thinking_only and not part.signature
                if unsigned or part.provider_name != self.provider:
                    continue  # It would be sent as the user's words.
            elif isinstance(part, library.ToolCallPart):
                part.tool_call_id = _wire_id(part.tool_call_id, self.dialect)
            parts.append(part)
        response.parts = parts
        if self.dialect.complete_calls and reply.calls:
            self.dialect.complete_calls(response, self.provider)
        return response


def _unsigned(response: library.ModelResponse) -> library.ModelResponse:
    """Only its words and calls. Thinking and signatures hold for one model and one past."""
    parts: list[library.ModelResponsePart] = []
    for part in response.parts:
        if isinstance(part, library.TextPart):
            parts.append(library.TextPart(part.content))
        elif isinstance(part, library.ToolCallPart):
            parts.append(replace(part, id=None, provider_name=None, provider_details=None))
    return library.ModelResponse(parts)


def has_thought(reply: Reply) -> bool:
    """Whether the provider showed or counted any thinking for it."""
    match reply.native:
        case {"usage": {"details": {"reasoning_tokens": int(tokens)}}} if tokens:
            return True
        case _:
            return bool(reply.thoughts)


def finish_reason_of(reply: Reply) -> library.FinishReason | None:
    return _response(reply).finish_reason


def counted_input(reply: Reply, model: str) -> int:
    """The tokens of the request that it answered, or 0 if `model` did not count them."""
    response = _response(reply)
    return response.usage.input_tokens if (response.metadata or {}).get(_AUTHOR) == model else 0


def _wire_id(id: str, dialect: Dialect) -> str:
    return f"call_{digest(id)}" if dialect.plain_call_ids and not _PLAIN_ID.fullmatch(id) else id


def _response(reply: Reply) -> library.ModelResponse:
    if reply.native is not None:
        response = _RESPONSE.validate_python(reply.native)
    else:  # A scripted model gave it, before the run was moved to a real one.
        calls = [library.ToolCallPart(_wire_name(c.tool), c.arguments, c.id) for c in reply.calls]
        response = library.ModelResponse([library.TextPart(reply.text), *calls])
    parts = [p for p in response.parts if not isinstance(p, library.TextPart) or p.content.strip()]
    if not reply.calls and not reply.text.strip():
        parts.append(library.TextPart(_EMPTY_REPLY))
    return replace(response, parts=parts)


def from_library(
    response: library.ModelResponse, transcript: Transcript, model: str, dialect: Dialect
) -> Reply:
    taken = {c.id for m in transcript.messages if isinstance(m, Reply) for c in m.calls}
    parts: list[library.ModelResponsePart] = []
    calls: list[Call] = []
    part: library.ModelResponsePart
    for part in response.parts:
        if isinstance(part, library.ToolCallPart):
            id = part.tool_call_id
            if id in taken or not id.isprintable() or not id:  # Some servers reuse one id.
                id = f"call_{len(transcript.messages)}_{len(calls)}"
            taken.add(id)
            arguments = _clean_arguments(part.args)
            calls.append(Call(id=id, tool=_encodable(part.tool_name), arguments=arguments))
            part = copy(part)
            part.tool_call_id, part.args = id, _wire_arguments(arguments)
            part.tool_name = _wire_name(part.tool_name)
        parts.append(part)
    text = "\n".join(part.content for part in parts if isinstance(part, library.TextPart))
    while dialect.thinking_needs_sequel and parts and not _says_something(parts[-1]):
        parts.pop()
    kept = replace(response, parts=parts, metadata=(response.metadata or {}) | {_AUTHOR: model})
    native = _RESPONSE.dump_python(kept, mode="json", exclude_none=True)
    native = json.loads(_encodable(json.dumps(native, ensure_ascii=False)))
    return Reply(text=_encodable(text), calls=tuple(calls), native=native)


def _says_something(part: library.ModelResponsePart) -> bool:
    is_text = isinstance(part, library.TextPart) and part.content.strip()
    return bool(is_text) or isinstance(part, library.ToolCallPart)


def _wire_name(tool: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", tool)[:64] or "unnamed"


def _wire_arguments(arguments: str) -> str:
    """Python reads NaN and 1e999 as JSON, but no later request could then be written."""
    try:
        json.dumps(json.loads(arguments.strip() or "{}"), allow_nan=False)
    except (ValueError, RecursionError):
        return json.dumps({library.INVALID_JSON_KEY: arguments})
    return arguments.strip()


def _clean_arguments(arguments: object) -> str:
    text = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
    if _ESCAPED_SURROGATE.search(text):
        with suppress(ValueError, RecursionError):
            text = json.dumps(json.loads(text), ensure_ascii=False)
    return _encodable(text)


def _encodable(text: str) -> str:
    """Join the surrogate pairs that a stream split in two, and replace those that stay alone."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
