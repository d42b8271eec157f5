"""A Messages request as the model is given it: the blocks of tools, system and messages."""

import json
from dataclasses import dataclass
from typing import Any, Literal

from benchmarks.model import Json

BYTES_PER_TOKEN = 4
Part = Literal["tools", "system", "first message", "own replies", "results"]


@dataclass(frozen=True)
class Block:
    part: Part
    kind: str
    content: bytes
    ttl: str | None
    """Set if the block is a cache breakpoint."""


def compact(value: object) -> bytes:
    """One encoding for both sides, since their clients space and escape JSON differently."""
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def ttl_of(marked: Json) -> str | None:
    control = marked.get("cache_control")
    return control.get("ttl", "5m") if control else None


def blocks_of(request: Json) -> list[Block]:
    blocks = [_block("tools", tool) for tool in request.get("tools", [])]
    blocks += [_block("system", each) for each in _listed(request.get("system", []))]
    part: Part = "first message"
    for message in request["messages"]:
        if message["role"] == "assistant":
            part = "own replies"
        elif part == "own replies":
            part = "results"
        blocks += [_block(part, each) for each in _listed(message["content"])]
    return blocks


def _listed(content: Any) -> list[Json]:
    """A string is short for one text block."""
    return [{"type": "text", "text": content}] if isinstance(content, str) else list(content)


def _block(part: Part, written: Json) -> Block:
    """Two ways to write the same block must give the same bytes, as they give the same prompt."""
    ttl, plain = ttl_of(written), _unmarked(written)
    if plain.get("type") == "tool_result":
        inner = _listed(plain.get("content", []))
        ttl = ttl or (ttl_of(inner[-1]) if inner else None)
        plain["content"] = [_unmarked(each) for each in inner]
    return Block(part, written.get("type", "custom"), compact(plain), ttl)


def _unmarked(written: Json) -> Json:
    return {
        key: value
        for key, value in sorted(written.items())
        if key != "cache_control" and (key, value) not in (("is_error", False), ("type", "custom"))
    }
