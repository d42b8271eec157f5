"""The messages of a conversation, as the journal stores them for any provider."""

from functools import cache
from typing import Annotated, Literal

from pydantic import Field, JsonValue, TypeAdapter

from nightcrew.core.values import Value

BYTES_PER_TOKEN = 3
"""For text that no provider has counted yet. Code and prose are nearer 4, so this errs high."""
_IMAGE_TOKENS = 3_300
"""About the most that one takes, at 1,568 pixels a side."""


class ToolDefinition(Value):
    name: str
    description: str
    parameters: dict[str, JsonValue]


class System(Value):
    """Opens every conversation. It holds the tools too, since neither may change afterwards."""

    kind: Literal["system"] = "system"
    text: str
    tools: tuple[ToolDefinition, ...] = ()


class User(Value):
    kind: Literal["user"] = "user"
    text: str


class Call(Value):
    id: str
    tool: str
    arguments: str
    """As the model wrote them, which may not be JSON at all."""


class Reply(Value):
    kind: Literal["reply"] = "reply"
    text: str
    calls: tuple[Call, ...] = ()
    native: JsonValue = None
    """The provider library's own form, which keeps thinking blocks and their signatures."""

    @property
    def thoughts(self) -> list[str]:
        """The text of each thinking block. One that the provider hides is empty."""
        parts = self.native.get("parts") if isinstance(self.native, dict) else None
        return [
            str(part.get("content") or "")
            for part in (parts if isinstance(parts, list) else ())
            if isinstance(part, dict) and part.get("part_kind") == "thinking"
        ]


class Image(Value):
    media_type: Literal["image/png", "image/jpeg"]
    base64: str


class Result(Value):
    kind: Literal["result"] = "result"
    call: str
    tool: str
    text: str
    # A message's id is the hash of its bytes, so a result with no image must keep its old form.
    image: Image | None = Field(default=None, exclude_if=lambda image: image is None)


Message = System | User | Reply | Result


@cache
def _adapter() -> TypeAdapter[Message]:
    return TypeAdapter(Annotated[Message, Field(discriminator="kind")])


def decode_message(stored: bytes) -> Message:
    return _adapter().validate_json(stored)


def decode_reply(stored: bytes) -> Reply:
    return Reply.model_validate_json(stored)


def encode_message(message: Message) -> bytes:
    return message.model_dump_json().encode()


def size_of(message: Message) -> int:
    """In bytes, from which its tokens are estimated."""
    if isinstance(message, Result) and message.image:
        return size_of(message.but(image=None)) + _IMAGE_TOKENS * BYTES_PER_TOKEN
    return len(encode_message(message))


def as_text(message: Message) -> str:
    """A message as it reads in a transcript."""
    match message:
        case System() | User():
            return f"[{message.kind}]\n{message.text}"
        case Reply():
            calls = [f"-> {call.tool} {call.arguments}" for call in message.calls]
            return "\n".join(filter(None, ["[assistant]", message.text, *calls]))
        case Result():
            return f"[result of {message.tool}]\n{message.text}"
