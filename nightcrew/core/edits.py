"""Replacing one passage of a file while every other byte stays as it is."""

import difflib
import re
from dataclasses import dataclass

from nightcrew.core.errors import BadInput

_BOM = "\ufeff"
_LINE = re.compile(r"[^\n]*\n|[^\n]+")


@dataclass(frozen=True)
class Edited:
    content: bytes
    line: int
    """Where the new text starts."""
    exact: bool


def edit(content: bytes, old: str, new: str) -> Edited:
    """Replace the one match of `old`. Raises `BadInput` if there is not exactly one."""
    text = content.decode(errors="surrogateescape")
    bom = _BOM if text.startswith(_BOM) else ""
    text = text.removeprefix(bom)
    old, new = (part.removeprefix(bom).replace("\r\n", "\n") for part in (old, new))
    if old == new:
        raise BadInput("`old` and `new` are the same, so there is nothing to change.")

    exact = _exact_matches(text, old)
    matches = exact or _matches_apart_from_indentation(text, old)
    if not matches:
        raise BadInput(f"`old` was not found; nothing changed. {_nearest(text, old)}")
    lines = [text.count("\n", 0, start) + 1 for start, _ in matches[:10]]
    if len(matches) > 1:
        raise BadInput(
            f"`old` matches {len(matches)} times, at lines {', '.join(map(str, lines))}; "
            "nothing changed. Include more of the surrounding lines so that it matches once."
        )
    start, end = matches[0]
    if not exact:
        new = _reindent(new, old, found=text[start:end], line=lines[0])
    new = new.replace("\n", _line_end_at(text, start))
    edited = bom + text[:start] + new + text[end:]
    return Edited(edited.encode(errors="surrogateescape"), lines[0], bool(exact))


def _exact_matches(text: str, old: str) -> list[tuple[int, int]]:
    # A byte that is not UTF-8 was shown to the model as U+FFFD, and comes back as that.
    pattern = re.escape(old).replace("\\\n", r"(?:\r\n|(?<!\r)\n)")
    pattern = pattern.replace("\ufffd", "[\ufffd\udc80-\udcff]+")
    return [found.span(1) for found in re.finditer(f"(?=({pattern}))", text)]


def _matches_apart_from_indentation(text: str, old: str) -> list[tuple[int, int]]:
    if not old.strip():
        return []
    lines = [re.escape(line.strip()) for line in old.removesuffix("\n").split("\n")]
    body = r"\r?\n".join(rf"[ \t]*+{line}[ \t]*+" for line in lines)
    end = r"(?:\r?\n|\Z)" if old.endswith("\n") else r"(?=\r?\n|\Z)"
    return [found.span(1) for found in re.finditer(f"(?m)^(?=({body}{end}))", text)]


def _indent(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def _reindent(new: str, old: str, found: str, line: int) -> str:
    """`new`, indented as the file is, given how `old` differed from the lines it matched."""
    pairs = {
        (_indent(given), _indent(real))
        for given, real in zip(old.split("\n"), found.split("\n"), strict=False)
        if given.strip()
    }
    real_for = dict(pairs)
    result = []
    for text in new.split("\n"):
        known = [given for given in real_for if text.startswith(given)]
        given = max(known, key=len, default="")
        deeper = _indent(text).removeprefix(given)
        mixes = " " in deeper and "\t" in found
        if len(real_for) < len(pairs) or (text.strip() and (mixes or (deeper and not known))):
            raise BadInput(
                "`old` is indented differently from the file; nothing changed. "
                f"Copy the indentation from the real lines:\n{_show(_LINE.findall(found), line)}"
            )
        result.append(real_for.get(given, "") + text.removeprefix(given) if text.strip() else "")
    return "\n".join(result)


def _line_end_at(text: str, position: int) -> str:
    newline = text.find("\n", position)
    if newline < 0:
        newline = text.rfind("\n")
    return "\r\n" if newline > 0 and text[newline - 1] == "\r" else "\n"


def _nearest(text: str, old: str) -> str:
    lines, wanted = _LINE.findall(text), old.strip("\n").split("\n")
    anchor = max(wanted, key=lambda line: len(line.strip()))
    stripped = [line.strip()[:200] for line in lines[:20_000]]
    close = difflib.get_close_matches(anchor.strip()[:200], stripped, n=1, cutoff=0.4)
    if not close:
        return "No line in the file is like it."
    first = max(stripped.index(close[0]) - wanted.index(anchor) - 1, 0)
    shown = lines[first : first + min(len(wanted), 30) + 2]
    return f"The nearest lines are:\n{_show(shown, first + 1)}"


def _show(lines: list[str], first: int) -> str:
    return "\n".join(f"{n}: {line.rstrip()[:300]}" for n, line in enumerate(lines, first))
