"""A prompt cache as Anthropic, OpenAI and OpenRouter document theirs.

A prompt is a row of blocks: the tools, the system message, then the conversation. A request stores
the prefix that ends at each of its breakpoints, and reads the longest stored prefix that it has.
Requests are routed by their key, and each route has a cache of its own.
"""

import json

_SECONDS = {"5m": 300, "30m": 1800, "1h": 3600}
_MARKS = ("cache_control", "prompt_cache_breakpoint")


class PromptCache:
    def __init__(self):
        self.now, self._expiries = 0, {}

    def use(self, request):
        """The text that the request read from the cache, and whether it wrote to it."""
        body = json.loads(request.body)
        blocks = list(_blocks(body))
        texts = [json.dumps({k: v for k, v in b.items() if k not in _MARKS}) for b in blocks]
        marks = {
            n + 1: block.get(mark)
            for n, block in enumerate(blocks)
            for mark in _MARKS
            if mark in block
        }
        options = body.get("prompt_cache_options", {})
        implicit = "input" in body and options.get("mode") != "explicit"
        if moving := body.get("cache_control") or (implicit and {"ttl": "30m"}):
            marks[len(blocks)] = moving
        route = body.get("prompt_cache_key") or request.headers.get("x-session-id")
        if "/" in body["model"] and not route:  # OpenRouter then goes by the opening messages.
            route = request.system + request.messages[0][1]
        prefixes = [(route, "".join(texts[:n])) for n in range(max(marks, default=0) + 1)]
        stored = [prefix[1] for prefix in prefixes if self._expiries.get(prefix, 0) > self.now]
        for end, mark in marks.items():
            ttl = mark.get("ttl", "30m" if "input" in body else "5m")
            self._expiries[prefixes[end]] = self.now + _SECONDS[ttl]
        return max(stored, key=len, default=""), bool(marks)


def _blocks(body):
    yield from body.get("tools", [])
    system = [{"content": body["system"]}] if "system" in body else []
    for message in [*system, *body.get("messages", body.get("input"))]:
        content = message.get("content") or []
        yield {key: value for key, value in message.items() if key != "content"}
        yield from [{"type": "text", "text": content}] if isinstance(content, str) else content
