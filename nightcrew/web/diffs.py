"""A patch as files of numbered, coloured lines. Colour never changes or hides a character.

The parser is lenient because its input may be cut short or have no file header.
"""

import codecs
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Literal, NamedTuple

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Token

MOST_LINES = 3_000
_MOST_CHARACTERS = 500_000
# A slow regular expression in a lexer would hold the GIL and block Stop, so lexers get little text.
_LONGEST_COLOURED_LINE = 400
_LARGEST_COLOURED_HUNK = 20_000
_LANGUAGES = {
    **dict.fromkeys(("py", "pyi"), "python"),
    **dict.fromkeys(("js", "mjs", "cjs", "jsx"), "javascript"),
    **dict.fromkeys(("ts", "tsx"), "typescript"),
    **dict.fromkeys(("c", "h", "cc", "cpp", "hpp"), "cpp"),
    **dict.fromkeys(("yml", "yaml"), "yaml"),
    "rs": "rust",
    "rb": "ruby",
    "sh": "bash",
    "kt": "kotlin",
    "cs": "csharp",
    **{name: name for name in ("go", "java", "swift", "css", "html", "json", "toml", "sql")},
}
_STYLES = [
    (Token.Comment, "comment"),
    (Token.String, "string"),
    (Token.Number, "number"),
    (Token.Keyword, "keyword"),
    (Token.Operator.Word, "keyword"),
    (Token.Name.Function, "name"),
    (Token.Name.Class, "name"),
    (Token.Name.Builtin, "name"),
    (Token.Name.Tag, "name"),
]
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)(?:,\d+)? @@")
_HEADERS_HIDDEN = ("index ", "--- ", "+++ ")

Kind = Literal["same", "added", "removed", "hunk", "note"]
_KINDS: dict[str, Kind] = {" ": "same", "+": "added", "-": "removed"}


class Span(NamedTuple):
    text: str
    style: str = ""


@dataclass
class Line:
    kind: Kind
    text: str
    old: int | None = None
    new: int | None = None
    crlf: bool = False
    styles: list[Span] = field(default_factory=list)
    changed: tuple[int, int] = (0, 0)
    """The part that differs from the line that it replaces, or that replaces it."""

    @property
    def spans(self) -> Iterator[Span]:
        at, (start, end) = 0, self.changed
        for text, style in self.styles or [Span(self.text)]:
            cuts = sorted({0, len(text), *(n - at for n in (start, end) if 0 < n - at < len(text))})
            for a, b in pairwise(cuts):
                yield Span(
                    text[a:b], f"{style} changed".strip() if start <= at + a < end else style
                )
            at += len(text)


@dataclass
class File:
    path: str
    lines: list[Line] = field(default_factory=list)

    def count(self, kind: Kind) -> int:
        return sum(line.kind == kind for line in self.lines)


class Patch(NamedTuple):
    files: list[File]
    left_out: int
    """How many lines were past the limit. The page must say so."""


def highlight(patch: str) -> Patch:
    lines = patch.removesuffix("\n").split("\n") if patch else []
    whole = patch.count("\n", 0, _MOST_CHARACTERS) if len(patch) > _MOST_CHARACTERS else len(lines)
    shown = lines[: min(whole, MOST_LINES)]
    files = _parse(shown)
    for file in files:
        _mark_changes(file.lines)
        if language := _LANGUAGES.get(file.path.rpartition(".")[2]):
            lexer = get_lexer_by_name(language)
            for _, hunk in groupby(file.lines, lambda line: line.kind == "hunk"):
                _colour(lexer, list(hunk))
    return Patch(files, len(lines) - len(shown))


def _parse(lines: list[str]) -> list[File]:
    files: list[File] = []
    old = new = 0
    in_hunk = False
    for text in lines:
        if text.startswith("diff --git "):
            files.append(File(_path(text)))
            in_hunk = False
            continue
        files = files or [File("")]
        if hunk := _HUNK.match(text):
            old, new, in_hunk = int(hunk[1]), int(hunk[2]), True
            files[-1].lines.append(Line("hunk", text))
        elif in_hunk and (kind := _KINDS.get(text[:1])):
            before, after = kind != "added", kind != "removed"
            numbers = old if before else None, new if after else None
            files[-1].lines.append(
                Line(kind, text[1:].removesuffix("\r"), *numbers, text[-1] == "\r")
            )
            old, new = old + before, new + after
        elif not text.startswith(_HEADERS_HIDDEN):
            files[-1].lines.append(Line("note", text))
    return files


def _path(header: str) -> str:
    """The file that a `diff --git` line is about. A name may itself hold ` b/`."""
    both = header.removeprefix("diff --git ")
    old, new = both[: len(both) // 2], both[len(both) // 2 + 1 :]
    if old.replace("a/", "b/", 1) != new:
        return both
    if new.startswith('"'):
        with suppress(ValueError):
            new = codecs.escape_decode(new[1:-1].encode())[0].decode(errors="replace")
    return new.removeprefix("b/")


def _mark_changes(lines: list[Line]) -> None:
    runs = [list(run) for _, run in groupby(lines, lambda line: line.kind)]
    for removed, added in pairwise(runs):
        if (removed[0].kind, added[0].kind, len(removed)) != ("removed", "added", len(added)):
            continue
        for old, new in zip(removed, added, strict=True):
            head = _shared(old.text, new.text)
            tail = _shared(old.text[head:][::-1], new.text[head:][::-1])
            if head + tail > len(new.text) - len(new.text.lstrip()):
                old.changed, new.changed = ((head, len(x.text) - tail) for x in (old, new))


def _shared(a: str, b: str) -> int:
    """How many characters both begin with."""
    differing = (n for n, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)
    return next(differing, min(len(a), len(b)))


def _colour(lexer: Lexer, hunk: list[Line]) -> None:
    """Each side of a hunk is read as a whole, so that a string may span lines."""
    for own in ("removed", "added"):
        side = [line for line in hunk if line.kind in ("same", own)]
        text = "".join(f"{line.text}\n" for line in side)
        longest = max((len(line.text) for line in side), default=0)
        if len(text) > _LARGEST_COLOURED_HUNK or longest > _LONGEST_COLOURED_LINE:
            continue
        rows: list[list[Span]] = [[]]
        for _, token, piece in lexer.get_tokens_unprocessed(text):
            style = next((name for kind, name in _STYLES if token[: len(kind)] == kind), "")
            first, *others = piece.split("\n")
            rows[-1].append(Span(first, style))
            rows += ([Span(part, style)] for part in others)
        for line, spans in zip(side, rows, strict=False):
            if "".join(span.text for span in spans) == line.text:
                joined = groupby(spans, lambda span: span.style)
                line.styles = [Span("".join(s.text for s in run), style) for style, run in joined]
