"""What a request held, whatever its wire format.

The messages are the journal's, from which every provider builds its request. The body adds what
only it can say: the settings, and which thinking and which images were really sent.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import JsonValue

from nightcrew.core.models.messages import (
    BYTES_PER_TOKEN,
    Call,
    Image,
    Message,
    Reply,
    Result,
    System,
    User,
)
from nightcrew.core.text import count, encodable

Speaker = Literal["tools", "system", "user", "assistant", "result"]
_IMAGE_TOKENS = 1_600
_URL_SAFE = str.maketrans("+/", "-_")


@dataclass(frozen=True)
class SentMessage:
    speaker: Speaker
    text: str
    about: str = ""
    """For a result, the call that it answers."""
    has_image: bool = False

    @property
    def size(self) -> int:
        """In bytes, with an image as the text that would cost as much."""
        return len(encodable(self.text).encode()) + self.has_image * _IMAGE_TOKENS * BYTES_PER_TOKEN


class RequestBody:
    def __init__(self, raw: bytes) -> None:
        self._raw = raw
        self._fields: dict[str, JsonValue] = json.loads(raw)
        self._strings = set(_strings(self._fields))

    @property
    def settings(self) -> dict[str, str]:
        """Each field, as JSON, that holds neither messages nor tools."""
        return {key: _json(value) for key, value in self._fields.items() if not _is_content(value)}

    def messages(self, conversation: Sequence[Message]) -> list[SentMessage]:
        sent: list[SentMessage] = []
        calls: dict[str, Call] = {}
        for message in conversation:
            match message:
                case System():
                    tools = "\n".join(_json(tool.model_dump()) for tool in message.tools)
                    sent += [SentMessage("tools", tools)] * bool(tools)
                    sent.append(SentMessage("system", message.text))
                case User():
                    sent.append(SentMessage("user", message.text))
                case Reply():
                    calls |= {call.id: call for call in message.calls}
                    sent.append(self._reply(message))
                case Result():
                    sent.append(self._result(message, calls.get(message.call)))
        return sent

    def summary_messages(self) -> list[SentMessage]:
        """The journal has no other copy of these two: the instructions, then the transcript."""
        found: dict[Speaker, list[str]] = {"system": [""], "user": [""]}
        for key, value in self._fields.items():
            for item in (value if isinstance(value, list) else [value]) * _is_content(value):
                words = list(_strings(item))
                labelled = key.startswith("system") or {"system", "developer"} & set(words)
                found["system" if labelled else "user"] += words
        return [SentMessage(speaker, max(words, key=len)) for speaker, words in found.items()]

    def _reply(self, reply: Reply) -> SentMessage:
        sent = (text for text in reply.thoughts if text and text in self._strings)
        thoughts = [f"(thinking) {text}" for text in sent]
        calls = [f"-> {call.tool} {call.arguments}" for call in reply.calls]
        return SentMessage("assistant", "\n".join(filter(None, [*thoughts, reply.text, *calls])))

    def _result(self, result: Result, call: Call | None) -> SentMessage:
        about = f"{result.tool} {_subject(call)}".strip()
        if (image := result.image) is None:
            return SentMessage("result", result.text, about)
        size, sent = count(len(image.base64) * 3 // 4, "byte"), self._holds(image)
        line = f"({image.media_type}, {size}{'' if sent else ', left out of this request'})"
        return SentMessage("result", f"{result.text}\n{line}", about, has_image=sent)

    def _holds(self, image: Image) -> bool:
        forms = (image.base64, image.base64.translate(_URL_SAFE))
        return any(form.encode() in self._raw for form in forms)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _strings(value: JsonValue) -> Iterator[str]:
    waiting = [value]  # Not by recursion, since a model can nest its arguments very deep.
    while waiting:
        match waiting.pop():
            case str(text):
                yield text
            case list(items):
                waiting += items
            case dict(fields):
                waiting += fields.values()
            case _:
                pass


def _is_content(value: JsonValue) -> bool:
    """Settings are names and numbers. Messages and tools hold sentences."""
    return any(" " in text for text in _strings(value))


def _subject(call: Call | None) -> str:
    try:
        parsed = json.loads(call.arguments if call else "")
    except (ValueError, RecursionError):
        return ""
    return str(parsed.get("command") or parsed.get("path") or "") if type(parsed) is dict else ""
