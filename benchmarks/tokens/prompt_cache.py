"""Anthropic's prompt cache, as its documentation describes it, and the bill that follows.

A request writes an entry at each of its breakpoints, and reads the longest entry that it finds by
looking back from them. Nothing expires here, since the measure ends within the shortest lifetime.
"""

import hashlib
from dataclasses import dataclass
from itertools import accumulate

from genai_prices import Usage, calc_price

from benchmarks.model import Json, Stalled
from benchmarks.tokens.prompt import BYTES_PER_TOKEN, Block, blocks_of, compact, ttl_of

MODEL = "claude-sonnet-5-5"
_SHORTEST = 512  # Tokens. It differs from model to model.
_LOOKBACK = 20
_BREAKPOINTS = 4
_KEYS_OF_MESSAGES = ("tool_choice", "thinking", "output_config")


@dataclass(frozen=True)
class Input:
    """A request's tokens, by their price."""

    read: int
    written_1h: int
    written_5m: int
    plain: int

    def usd(self, output: int) -> float:
        written = self.written_1h + self.written_5m
        usage = Usage(
            input_tokens=self.read + written + self.plain,
            cache_read_tokens=self.read,
            cache_write_tokens=written,
            cache_write_1h_tokens=self.written_1h,
            output_tokens=output,
        )
        return float(calc_price(usage, MODEL, provider_id="anthropic").total_price)


class PromptCache:
    def __init__(self) -> None:
        self._entries: set[bytes] = set()

    def take(self, request: Json) -> Input:
        blocks = blocks_of(request)
        keys = _keys(request, blocks)
        ends = [size // BYTES_PER_TOKEN for size in accumulate(len(b.content) for b in blocks)]
        marks = {at: t for at, t in _breakpoints(request, blocks).items() if ends[at] >= _SHORTEST}
        looked_at = (at for mark in marks for at in _window(blocks, mark))
        read = max((ends[at] for at in looked_at if keys[at] in self._entries), default=0)
        hour = max([read, *(ends[at] for at, ttl in marks.items() if ttl == "1h")])
        cached = max([read, *(ends[at] for at in marks)])
        self._entries.update(keys[at] for at in marks)
        return Input(read, hour - read, cached - hour, ends[-1] - cached)


def _keys(request: Json, blocks: list[Block]) -> list[bytes]:
    """For each block, a hash of the prompt up to its end."""
    settings = compact([request.get(key) for key in _KEYS_OF_MESSAGES])
    prefix, keys = hashlib.sha256(), []
    for block in blocks:
        prefix.update(block.part.encode() + block.content)
        if block.part not in ("tools", "system"):
            prefix.update(settings)
        keys.append(prefix.digest())
    return keys


def _breakpoints(request: Json, blocks: list[Block]) -> dict[int, str]:
    """Each one's lifetime, by its block. What Anthropic would refuse ends the measure."""
    marks = {at: block.ttl for at, block in enumerate(blocks) if block.ttl}
    if (automatic := ttl_of(request)) and marks.setdefault(len(blocks) - 1, automatic) != automatic:
        raise Stalled("a request's last block and its top level ask for different cache lifetimes")
    if len(marks) > _BREAKPOINTS:
        raise Stalled(f"a request has {len(marks)} cache breakpoints, more than {_BREAKPOINTS}")
    if list(marks.values()) != sorted(marks.values(), key=lambda ttl: ttl != "1h"):
        raise Stalled("a request has a 1-hour cache breakpoint after a 5-minute one")
    return marks


def _window(blocks: list[Block], mark: int) -> list[int]:
    """The blocks that a breakpoint looks at. A run of calls, or of results, counts as one."""
    window, positions = [mark], 1
    for at in reversed(range(mark)):
        kind = blocks[at].kind
        positions += kind != blocks[at + 1].kind or kind not in ("tool_use", "tool_result")
        if positions > _LOOKBACK:
            break
        window.append(at)
    return window
