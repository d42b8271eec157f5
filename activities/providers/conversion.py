"""Converting between the journal's messages and pydantic-ai's.

Whatever a model replies, the conversation that is sent next must be valid for a strict server.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, replace

from pydantic import TypeAdapter
from pydantic_ai import messages as library
from pydantic_ai.models import ModelRequestParameters
from pydantic_ai.tools import ToolDefinition

from activities.model.transcripts import Transcript
from nightcrew.core.models.messages import Call, Message, Reply, Result, System, User
from nightcrew.core.values import digest

_RESPONSE = TypeAdapter(library.ModelResponse)
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_PLAIN_ID = re.compile(r"[A-Za-z0-9_-]+")
_EMPTY_REPLY = "(no reply)"


@dataclass(frozen=True)
class Dialect:
    """What a provider refuses in a conversation that others accept."""

    plain_call_ids: bool = False
    """It rejects an id such as `functions.bash:0`, which the model that made it needs."""
    signed_thinking_only: bool = False


LENIENT = Dialect()


def tool_parameters(transcript: Transcript) -> ModelRequestParameters:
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
        ]
    )


def to_library(
    messages: Sequence[Message], provider: str, dialect: Dialect
) -> list[library.ModelMessage]:
    """All that lies between two replies goes in one request, as Anthropic requires of results."""
    converted: list[library.ModelMessage] = []
    parts: list[library.ModelRequestPart] = []
    for message in messages:
        match message:
            case System():
                parts.append(library.SystemPromptPart(message.text))
            case User():
                parts.append(library.UserPromptPart(message.text))
            case Result():
                id = _wire_id(message.call, dialect)
                parts.append(library.ToolReturnPart(message.tool, message.text, id))
            case Reply():
                response = _for_provider(_response(message), provider, dialect)
                converted += [library.ModelRequest(parts), response]
                parts = []
    return [*converted, library.ModelRequest(parts)]


def _for_provider(
    response: library.ModelResponse, provider: str, dialect: Dialect
) -> library.ModelResponse:
    """A fallback or a reloaded setting can hand one provider what another has said."""
    parts: list[library.ModelResponsePart] = []
    for part in response.parts:
        if isinstance(part, library.ThinkingPart):
            unsigned = dialect.signed_thinking_only and not part.signature
            if unsigned or part.provider_name != provider:
                continue  # It would be sent as the user's words.
        elif isinstance(part, library.ToolCallPart):
            part.tool_call_id = _wire_id(part.tool_call_id, dialect)
        parts.append(part)
    return replace(response, parts=parts)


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


def from_library(response: library.ModelResponse, transcript: Transcript) -> Reply:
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
    native = _RESPONSE.dump_python(replace(response, parts=parts), mode="json", exclude_none=True)
    native = json.loads(_encodable(json.dumps(native, ensure_ascii=False)))
    return Reply(text=_encodable(text), calls=tuple(calls), native=native)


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
