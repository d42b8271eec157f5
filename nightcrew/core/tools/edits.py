"""Replacing a passage of a file while every other byte stays as it is."""

import difflib
import re
from dataclasses import dataclass
from itertools import cycle, islice

from nightcrew.core.errors import BadInput

_BOM = "\ufeff"
_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_AFTER_LINE = re.compile(r"(?<=\n)")
_COUNTED = 1_000
# A byte that is not UTF-8 was shown to the model as U+FFFD, and comes back as that.
_MARKS = re.compile("\ufffd+")
_MARKED = re.compile("[\ufffd\udc80-\udcff]+")


@dataclass(frozen=True)
class Edited:
    content: bytes
    lines: list[int]
    """Where the new text starts, for each match."""
    exact: bool


def edit(content: bytes, old: str, new: str, every: bool = False) -> Edited:
    """Replace the one match of `old`, or `every` one. Raises `BadInput` if that cannot be done."""
    text = content.decode(errors="surrogateescape")
    bom = _BOM if text.startswith(_BOM) else ""
    text = text.removeprefix(bom)
    old, new = (part.removeprefix(bom).replace("\r\n", "\n") for part in (old, new))
    if old == new:
        raise BadInput("`old` and `new` are the same, so there is nothing to change.")

    exact = _spans(_exactly(old), text, every)
    matches = exact or (_spans(_apart_from_indentation(old), text, every) if old.strip() else [])
    if not matches:
        raise BadInput(f"`old` was not found; nothing changed. {_nearest(text, old)}")
    if len(matches) > (_COUNTED if every else 1):
        raise BadInput(_too_many(text, matches))
    parts, lines, line, done = [bom], [], 1, 0
    for start, end in matches:
        line += text.count("\n", done, start)
        found = text[start:end]
        written = _with_real_bytes(new if exact else _reindent(new, old, found, line), found)
        written = _with_real_lines(written, new, old, found, _line_end_at(text, start))
        parts += [text[done:start], written]
        lines.append(line)
        line, done = line + written.count("\n"), end
    edited = "".join([*parts, text[done:]])
    return Edited(edited.encode(errors="surrogateescape"), lines, bool(exact))


def _too_many(text: str, matches: list[tuple[int, int]]) -> str:
    lines = ", ".join(str(text.count("\n", 0, start) + 1) for start, _ in matches[:10])
    many = len(matches) > _COUNTED
    return (
        f"`old` matches {f'over {_COUNTED:,}' if many else len(matches)} times, at lines {lines}; "
        "nothing changed. Include more of the surrounding lines so that it matches once, or "
        + ("use bash." if many else "set `all`.")
    )


def _literal(text: str) -> str:
    run = _MARKED.pattern
    return _MARKS.sub(lambda _: f"(?<!{run[:-1]}){run}+", re.escape(text))


def _spans(pattern: str, text: str, apart: bool) -> list[tuple[int, int]]:
    """Where `pattern` matches. Overlaps count too, unless the matches must lie `apart`."""
    found = re.finditer(f"(?m)({pattern})" if apart else f"(?m)(?=({pattern}))", text)
    return [match.span(1) for match in islice(found, _COUNTED + 1)]


def _exactly(old: str) -> str:
    return _literal(old).replace("\\\n", r"(?:\r\n|(?<!\r)\n)")


def _apart_from_indentation(old: str) -> str:
    lines = [_literal(line.strip()) for line in old.removesuffix("\n").split("\n")]
    body = r"\r?\n".join(rf"[ \t]*+{line}[ \t]*+" for line in lines)
    end = r"(?:\r?\n|\Z)" if old.endswith("\n") else r"(?=\r?\n|\Z)"
    return f"^{body}{end}"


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
        # Only where tabs were given as spaces is the margin known to be the same margin.
        unknown = not known and (deeper or "\t" not in found)
        if len(real_for) < len(pairs) or (text.strip() and (mixes or unknown)):
            raise BadInput(
                "`old` is indented differently from the file; nothing changed. "
                f"Copy the indentation from the real lines:\n{_show(_LINE.findall(found), line)}"
            )
        result.append(real_for.get(given, "") + text.removeprefix(given) if text.strip() else "")
    return "\n".join(result)


def _with_real_bytes(new: str, found: str) -> str:
    """`new`, with each mark turned back into the bytes that it stands for."""
    real, marks = _MARKED.findall(found), len(_MARKS.findall(new))
    if not marks or all(_MARKS.fullmatch(run) for run in real):
        return new
    if marks != len(real) and len(set(real)) > 1:
        raise BadInput(
            "The passage has bytes that are not UTF-8, shown as \ufffd, and it is not clear which "
            "of them `new` keeps; nothing changed. Edit a smaller passage, or use bash."
        )
    runs = cycle(real)
    return _MARKS.sub(lambda _: next(runs), new)


def _with_real_lines(written: str, new: str, old: str, found: str, usual_end: str) -> str:
    """`written`, each line ending as the one that it replaces, even where a file mixes ends.

    A line that `new` only repeats from `old` stays exactly as it was.
    """
    lines, real = _AFTER_LINE.split(written), _AFTER_LINE.split(found)
    quoted = _AFTER_LINE.split(old)[: len(real)]
    blocks = difflib.SequenceMatcher(None, quoted, _AFTER_LINE.split(new)).get_opcodes()
    for kind, source, source_end, target, target_end in blocks:
        for offset, line in enumerate(lines[target:target_end]):
            was = real[max(min(source + offset, source_end - 1), 0)]
            end = _line_end_at(was, 0) if was.endswith("\n") else usual_end
            # The file's last line may lack the end that `old` gave it.
            kept = kind == "equal" and was.endswith("\n") == line.endswith("\n")
            lines[target + offset] = was if kept else line.replace("\n", end)
    return "".join(lines)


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
