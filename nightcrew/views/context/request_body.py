"""Reading the body of a request back into messages, in any of the providers' protocols.

The body is the only record of a summary's request, and the only one that cannot differ from what
was sent. Whatever is not recognised is shown as its JSON, so nothing that was sent is hidden.
"""

import json
from dataclasses import dataclass, replace
from typing import Any, Literal

Speaker = Literal["tools", "system", "user", "assistant", "result"]
_CONVERSATION = ("tools", "system", "instructions", "messages", "input")
_THOUGHTS = ("reasoning_content", "reasoning")
_SPEAKERS: dict[str, Speaker] = {
    "system": "system",
    "developer": "system",
    "assistant": "assistant",
    "reply": "assistant",
}


@dataclass(frozen=True)
class SentMessage:
    speaker: Speaker
    text: str
    about: str = ""
    """For a result, the call that it answers."""


@dataclass(frozen=True)
class RequestBody:
    settings: dict[str, str]
    """Everything beside the conversation, each as JSON."""
    messages: list[SentMessage]


def read_body(raw: bytes) -> RequestBody:
    try:
        body = json.loads(raw)
    except ValueError:
        body = None
    if not isinstance(body, dict):
        return RequestBody({}, [SentMessage("user", raw.decode(errors="replace"))])
    reader = _Reader()
    reader.tools(body.get("tools"))
    if system := body.get("system") or body.get("instructions"):
        reader.add("system", _text(system))
    for message in body.get("messages") or body.get("input") or []:
        reader.message(message)
    settings = {key: _json(value) for key, value in body.items() if key not in _CONVERSATION}
    return RequestBody(settings, reader.messages)


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _text(content: object) -> str:
    match content:
        case None:
            return ""
        case str(text) | {"text": str(text)}:
            return text
        case list():
            return "\n".join(map(_text, content))
        case {"thinking": str(thought)}:
            return f"(thinking) {thought}"
        case _:
            return _json(content)


class _Reader:
    def __init__(self) -> None:
        self.messages: list[SentMessage] = []
        self._calls: dict[str, str] = {}

    def add(self, speaker: Speaker, text: str, about: str = "") -> None:
        """Some protocols send one reply as several items. Here it is one message."""
        if speaker == "assistant" and self.messages and self.messages[-1].speaker == speaker:
            joined = "\n".join(filter(None, [self.messages[-1].text, text]))
            self.messages[-1] = replace(self.messages[-1], text=joined)
        else:
            self.messages.append(SentMessage(speaker, text, about))

    def tools(self, tools: list[Any] | None) -> None:
        if tools:
            plain = [{k: v for k, v in tool.items() if k != "cache_control"} for tool in tools]
            self.add("tools", "\n".join(map(_json, plain)))

    def message(self, message: dict[str, Any]) -> None:
        role = message.get("role") or message.get("kind")
        if role in (None, "tool", "result"):
            return self._part("assistant", message)
        speaker = _SPEAKERS.get(role, "user")
        self.tools(message.get("tools"))
        for thought in filter(None, map(message.get, _THOUGHTS)):
            self.add(speaker, f"(thinking) {_text(thought)}")
        content = message.get("content", message.get("text"))
        calls = message.get("tool_calls") or message.get("calls") or []
        for part in [*(content if isinstance(content, list) else [content]), *calls]:
            self._part(speaker, part)
        return None

    def _part(self, speaker: Speaker, part: object) -> None:
        match part:
            case (
                {"type": "tool_use", "id": id, "name": tool, "input": arguments}
                | {"type": "function_call", "call_id": id, "name": tool, "arguments": arguments}
                | {"id": id, "function": {"name": tool, "arguments": arguments}}
                | {"id": id, "tool": tool, "arguments": arguments}
            ):
                written = arguments if isinstance(arguments, str) else _json(arguments)
                self._calls[id] = f"{tool} {_subject(written)}".strip()
                self.add("assistant", f"-> {tool} {written}")
            case (
                {"tool_use_id": id, "content": content}
                | {"tool_call_id": id, "content": content}
                | {"call_id": id, "output": content}
                | {"call": id, "text": content}
            ):
                self.add("result", _text(content), self._calls.get(id, ""))
            case _:
                self.add(speaker, _text(part))


def _subject(arguments: str) -> str:
    try:
        parsed = json.loads(arguments)
    except (ValueError, RecursionError):
        return ""
    return str(parsed.get("command") or parsed.get("path") or "") if type(parsed) is dict else ""
