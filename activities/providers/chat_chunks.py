"""Telling apart the tool calls of a Chat Completions stream.

The protocol says that `index` does. Some servers and gateways give every call the index 0, or none.
"""

import json
from collections.abc import AsyncIterator
from dataclasses import dataclass

from openai.types.chat import ChatCompletionChunk
from openai.types.chat.chat_completion_chunk import ChoiceDeltaToolCall, ChoiceDeltaToolCallFunction
from pydantic_ai.models.openai import OpenAIStreamedResponse


@dataclass
class _Call:
    number: int
    index: int | None
    id: str | None
    name: str
    arguments: str = ""
    next_name: str | None = None

    @property
    def is_whole(self) -> bool:
        try:
            return self.arguments.rstrip().endswith("}") and json.loads(self.arguments) is not None
        except (ValueError, RecursionError):
            return False


class SeparatedCalls(OpenAIStreamedResponse):
    async def validate_chunks(self) -> AsyncIterator[ChatCompletionChunk]:
        calls: list[_Call] = []
        async for chunk in super().validate_chunks():
            delta = chunk.choices[0].delta if chunk.choices else None
            for piece in (delta and delta.tool_calls) or ():
                _renumber(piece, calls)
            yield chunk


def _renumber(piece: ChoiceDeltaToolCall, calls: list[_Call]) -> None:
    function = piece.function = piece.function or ChoiceDeltaToolCallFunction()
    name, arguments = function.name, function.arguments or ""
    here = [call for call in calls if call.index == piece.index]
    same_id = [call for call in here if piece.id in (None, "", call.id)]
    known = same_id if name else same_id or here  # Some give each piece of a call a new id.
    call = known[-1] if known else None
    if call and name and call.is_whole:
        call.next_name = name  # It is another call if arguments follow, or if the name differs.
    if call and call.next_name and (arguments.strip() or call.next_name != call.name):
        function.name, call = call.next_name, None
    if call is None:
        calls.append(call := _Call(len(calls), piece.index, piece.id, function.name or ""))
    else:  # The library would join a repeated name to the first.
        function.name = None if name == call.name else name
        piece.id = None if call.id else piece.id
    call.arguments += arguments
    piece.index = call.number
