"""Making text from users, models and tools safe to store, send and show."""

import difflib
import re
from collections.abc import Iterable, Sequence

_BLOCK = 2**16
_SURROGATE = re.compile("[\ud800-\udfff]")
_ESCAPE_SEQUENCE = re.compile(r"\x1b\[[0-9;?]*[ -/]*[@-~]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def encodable(text: str) -> str:
    """`text` without the lone surrogates that UTF-8 cannot hold."""
    return _SURROGATE.sub("\ufffd", text)


def decode_output(output: bytes) -> str:
    """What a command printed, without its colours."""
    return _ESCAPE_SEQUENCE.sub("", output.decode(errors="replace")).replace("\0", "\ufffd")


def printable(text: str) -> str:
    """`text` with each character that would steer a terminal written out."""
    lines = encodable(text).replace("\r\n", "\n")
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], lines)


def clip(text: str, limit: int) -> str:
    """The start and the end of `text`, saying how much is missing between them."""
    if len(text) <= limit:
        return text
    half = max(limit // 2, 1)
    return ends_only(text, text[:half], text[-half:])


def clip_lines(text: str, limit: int) -> str:
    """As `clip`, but between lines where that loses little."""
    if len(text) <= limit:
        return text
    half, reach = max(limit // 2, 1), min(limit // 8, 300)
    head, tail = text[:half], text[-half:]
    if (end := head.rfind("\n", half - reach)) > 0:
        head = head[:end]
    return ends_only(text, head, tail[tail.find("\n", 0, reach) + 1 :])


def ends_only(text: str, head: str, tail: str) -> str:
    """The two ends of `text`, around the marker that a submission and a replay look for."""
    return f"{head}\n[... {len(text) - len(head) - len(tail):,} characters left out ...]\n{tail}"


def shared_ends(a: Sequence[object], b: Sequence[object]) -> tuple[int, int]:
    """How many items they share at their start, and then at their end."""
    head = _shared_head(a, b)
    return head, _shared_head(a[head:][::-1], b[head:][::-1])


def _shared_head(a: Sequence[object], b: Sequence[object]) -> int:
    shared, step, most = 0, _BLOCK, min(len(a), len(b))
    while step:
        if shared + step <= most and a[shared : shared + step] == b[shared : shared + step]:
            shared += step
        else:
            step //= 2
    return shared


def one_line(text: str, limit: int = 100) -> str:
    line = printable(" ".join(text[: limit * 20].split()))
    return line if len(line) <= limit else line[: limit - 1].rstrip() + "…"


def first_line(text: str) -> str:
    return text.strip().partition("\n")[0]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def listed(names: Sequence[str], most: int = 5) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(one_line(name, 200) for name in names[:most]) + more


def closest(word: str, choices: Iterable[str], likeness: float = 0.6) -> str | None:
    folded = {choice.casefold(): choice for choice in choices}
    close = difflib.get_close_matches(word.casefold(), folded, n=1, cutoff=likeness)
    return folded[close[0]] if close else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that helps someone who wrote `word` where one of `choices` belongs."""
    known = list(choices)
    if close := closest(word, known):
        return f"Did you mean `{close}`?"
    return f"Known: {', '.join(known[:20])}." if known else "There are none."
