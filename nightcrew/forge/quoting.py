"""Quoting what people wrote on a forge, for a model to read."""

import re
import textwrap

from nightcrew.core.text import printable
from nightcrew.forge.protocol import Comment

_CODE_OR_COMMENT = re.compile(
    r"^ *(```|~~~).*?(?:^ *\1|\Z)|`[^`\n]*`|(?P<comment><!--.*?(?:-->|\Z))", re.M | re.S
)


def visible(body: str) -> str:
    """Without HTML comments: whoever chose the issue on its web page did not see those."""

    def shown(found: re.Match[str]) -> str:
        return "" if found["comment"] and found[0].endswith("-->") else found[0]

    return _CODE_OR_COMMENT.sub(shown, printable(body)).strip()


def author(comment: Comment) -> str:
    return f"{comment.login or 'a deleted account'} ({comment.role or 'not a known collaborator'})"


def quoted(text: str) -> str:
    """Every line is marked, so that none can pass for the start of someone else's comment."""
    return textwrap.indent(text, "> ", lambda _: True)
