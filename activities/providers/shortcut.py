"""Writing a conversation's JSON in one go, where an SDK would walk it piece by piece.

In a long conversation that walk takes longer than all the rest of a turn, and holds up every other
task meanwhile. So the SDK is given a stand-in, which is swapped for the JSON in the finished body.
"""

import uuid
from contextvars import ContextVar
from typing import Any

import httpx2
from pydantic_core import PydanticSerializationError, to_json

_STAND_IN = [uuid.uuid4().hex]
_conversation: ContextVar[bytes] = ContextVar("conversation", default=b"")


def take_shortcut(resource: Any, field: str) -> None:
    """Make `resource.create` do so with `field`. Its SDK must be on a `ShortcutClient`."""
    create = resource.create

    async def quickly(**arguments: object) -> object:
        try:
            _conversation.set(to_json(arguments[field]))
        except PydanticSerializationError:  # It is nested too deep, or holds a type of the SDK's.
            return await create(**arguments)
        return await create(**arguments | {field: _STAND_IN})

    resource.create = quickly


class ShortcutClient(httpx2.AsyncClient):
    def build_request(self, *args: Any, content: Any = None, **rest: Any) -> httpx2.Request:
        if isinstance(content, bytes):
            content = content.replace(to_json(_STAND_IN), _conversation.get(), 1)
        return super().build_request(*args, content=content, **rest)
