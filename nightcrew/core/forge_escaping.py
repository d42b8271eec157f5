"""Keeping text that a model or a stranger wrote from acting on GitHub."""

import re

_MENTION = re.compile(r"(?<![A-Za-z0-9])@(?=[A-Za-z0-9])")
_ISSUE = r"(?:[\w.\\-]+/[\w.\\-]+)?\\?#\d|GH-\d|https?://\S+/(?:issues|pull)/\d"
_CLOSING = re.compile(rf"(?i)((?:close[sd]?|fix(?:e[sd])?|resolve[sd]?)\b[:\s]*)(?={_ISSUE})")


def defused(text: str) -> str:
    """`text`, such that it mentions nobody and closes no issue, even as a commit's message."""
    return _CLOSING.sub(r"\1issue ", _MENTION.sub("@\u200b", text))
