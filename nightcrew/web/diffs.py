"""A patch as files of numbered, coloured lines. Colour never changes or hides a character.

The parser is lenient because its input may be cut short or have no file header.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import accumulate, groupby, pairwise
from typing import Literal, NamedTuple

from pygments.lexer import Lexer
from pygments.lexers import get_lexer_by_name
from pygments.token import Token

from nightcrew.core.text import shared_ends
from nightcrew.core.values import digest
from nightcrew.views.patches import FilePatch, split_patch

MOST_LINES = 3_000
_FEWEST_LINES = 40  # A smaller share of a file is not worth reading.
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
    """`added` and `removed` count the whole file, however little of it is in `lines`."""

    path: str
    added: int
    removed: int
    lines: list[Line]
    left_out: int
    """How many lines were past the limit. The page must say so."""

    @property
    def id(self) -> str:
        return digest(self.path, length=8)


def highlight(patch: str) -> list[File]:
    """Every file. The small ones are whole, and the large ones share the room that is left."""
    patches = split_patch(patch)
    shown, lines, characters = {}, MOST_LINES, _MOST_CHARACTERS
    by_size = sorted(range(len(patches)), key=lambda n: len(patches[n].lines))
    for left, n in zip(range(len(patches), 0, -1), by_size, strict=True):
        own = patches[n].lines[: min(max(lines // left, _FEWEST_LINES), lines)]
        shown[n] = [
            t for t, end in zip(own, accumulate(map(len, own)), strict=True) if end <= characters
        ]
        lines, characters = lines - len(shown[n]), characters - sum(map(len, shown[n]))
    return [_file(whole, shown[n]) for n, whole in enumerate(patches)]


def _file(whole: FilePatch, shown: list[str]) -> File:
    lines = list(_parse(shown))
    _mark_changes(lines)
    if lines and (language := _LANGUAGES.get(whole.path.rpartition(".")[2])):
        lexer = get_lexer_by_name(language)
        for _, hunk in groupby(lines, lambda line: line.kind == "hunk"):
            _colour(lexer, list(hunk))
    return File(whole.path, whole.added, whole.removed, lines, len(whole.lines) - len(shown))


def _parse(lines: list[str]) -> Iterator[Line]:
    old = new = 0
    in_hunk = False
    for text in lines:
        if hunk := _HUNK.match(text):
            old, new, in_hunk = int(hunk[1]), int(hunk[2]), True
            yield Line("hunk", text)
        elif in_hunk and (kind := _KINDS.get(text[:1])):
            before, after = kind != "added", kind != "removed"
            numbers = old if before else None, new if after else None
            yield Line(kind, text[1:].removesuffix("\r"), *numbers, text[-1] == "\r")
            old, new = old + before, new + after
        elif not text.startswith(_HEADERS_HIDDEN):
            yield Line("note", text)


def _mark_changes(lines: list[Line]) -> None:
    runs = [list(run) for _, run in groupby(lines, lambda line: line.kind)]
    for removed, added in pairwise(runs):
        if (removed[0].kind, added[0].kind, len(removed)) != ("removed", "added", len(added)):
            continue
        for old, new in zip(removed, added, strict=True):
            head, tail = shared_ends(old.text, new.text)
            if head + tail > len(new.text) - len(new.text.lstrip()):
                old.changed, new.changed = ((head, len(x.text) - tail) for x in (old, new))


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
