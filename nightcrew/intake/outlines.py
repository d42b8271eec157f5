"""Markdown as a tree of sections, list items and text, each with the lines that it spans.

It is the tree that a person sees in the source, which differs from CommonMark's in two ways: a line
such as `Done:` is a label that ends the list above it, and any indent puts a block inside an item.
"""

import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from nightcrew.core.errors import BadInput
from nightcrew.intake.front_matter import front_matter_end
from nightcrew.intake.task_fields import field_in
from nightcrew.intake.titles import BOX, Role, has_box, names_a_task_column, role_of

MAX_LINES = 20_000
_DEEPEST = 60
_LOOSE_BOX = re.compile(rf"^([ \t]*+)(?:([-*+]|\d+[.)])|[•\u2013\u2014])?[ \t]*(?={BOX})")
_LOOSE_BULLET = re.compile(r"^([ \t]*)•[ \t]*")
_LOOSE_HEADING = re.compile(r"^(#{2,6})(?=[^\W\d])")
_INVISIBLE = re.compile(r"[\0\u200b\ufeff]|\x1b\[[\d;]*m")
_MARKER = re.compile(r"\s*(?:[-*+]|\d+[.)])\s*")
_ITEM = re.compile(r" {0,3}(?:[-*+]|\d+[.)])\s++(?![-*\s]*+$)")
_SENTENCE = re.compile(r"(?i)^(?:do not|don.t|never|always) |[.!?][*_)]{0,3}$")
_NUMBER = re.compile(r"(?m)^( *)(\d{1,3})(?=[.)] )")
_BOLD = re.compile(r"(\*\*|__)[^*_].*(?<![.!?])\1")

Kind = Literal["section", "label", "item", "text", "table", "code", "rule", "comment"]


@dataclass
class Part:
    kind: Kind
    start: int
    end: int
    title: str = ""
    """A heading's text, or the first line of anything else, without its bullet."""
    body: int = 0
    """The line after the title."""
    level: int = 0
    """A heading's level, or the indent of anything else."""
    numbered: bool = False
    parts: list["Part"] = field(default_factory=list)

    @cached_property
    def role(self) -> Role:
        return role_of(self.title) if not has_box(self.title) else Role.UNKNOWN

    @property
    def is_table_of_tasks(self) -> bool:
        return self.kind == "table" and names_a_task_column(self.title)

    def of(self, *kinds: Kind) -> list["Part"]:
        return [part for part in self.parts if part.kind in kinds]

    def walk(self) -> Iterator["Part"]:
        for part in self.parts:
            yield part
            yield from part.walk()

    def lines_of(self, *kinds: Kind) -> set[int]:
        return {
            n for part in self.walk() if part.kind in kinds for n in range(part.start, part.end)
        }


def outline(text: str) -> tuple[Part, list[str]]:
    """The whole as one section, and its lines."""
    lines = textwrap.dedent(text.rstrip("\x1a")).split("\n")
    if len(lines) > MAX_LINES:
        raise BadInput(f"line {MAX_LINES:,}: the file goes on past the limit of that many lines.")
    skipped = front_matter_end(lines)
    lines = [""] * skipped + textwrap.dedent("\n".join(lines[skipped:])).split("\n")
    draft = _tree(lines, labels=set())
    verbatim = draft.lines_of("code", "comment")
    lines = [line if n in verbatim else _mended(line) for n, line in enumerate(lines)]
    headings = {part.start for part in draft.walk() if part.kind == "section"}
    return _tree(lines, set(_labels(lines, verbatim | headings))), lines


def _mended(line: str) -> str:
    """People write `-[ ]`, a box with no bullet and `##Title`, which Markdown takes for prose."""
    line = _INVISIBLE.sub("", line).replace("\u00a0", " ").rstrip()
    if has_box(line) or not line.startswith("✅"):
        line = _LOOSE_BOX.sub(lambda found: f"{found[1]}{found[2] or '-'} ", line)
    return _LOOSE_HEADING.sub(r"\1 ", _LOOSE_BULLET.sub(r"\1- ", line))


def _labels(lines: list[str], others: set[int]) -> Iterator[int]:
    """The unindented lines that head a list, as a heading would."""
    item: int | None = None  # The next one in this section,
    adjacent = False  # and whether only empty lines come before it.
    for number, line in reversed(list(enumerate(lines))):
        if not line:
            continue
        if number not in others and _ITEM.match(line):
            item, adjacent = number, True
            continue
        is_prose = number not in others and line[0] not in " \t#>|<" and not field_in(line)
        if item is not None and is_prose and _is_label(lines, number, item, adjacent):
            yield number
            item = None
        item, adjacent = None if line.startswith("#") and number in others else item, False


def _is_label(lines: list[str], number: int, item: int, adjacent: bool) -> bool:
    line, role = lines[number], role_of(lines[number])
    stands_alone = number == 0 or not lines[number - 1] or lines[number - 1].startswith("#")
    boxed = has_box(_MARKER.sub("", lines[item], count=1))
    if role in (Role.DONE, Role.LATER, Role.OUT_OF_SCOPE):
        return adjacent or stands_alone
    if not adjacent:
        return stands_alone and role is Role.UNKNOWN and not boxed and bool(_BOLD.fullmatch(line))
    if role is not Role.UNKNOWN or line.rstrip("*_").endswith(":") or _BOLD.fullmatch(line):
        return True
    is_phrase = line.lstrip("*_")[:1].isupper() and not _SENTENCE.search(line)
    return stands_alone and is_phrase and (item == number + 1 or not boxed)


def _tree(lines: list[str], labels: set[int]) -> Part:
    parser = MarkdownIt("commonmark", {"maxNesting": 2 * _DEEPEST})
    parser.enable("table").disable(["inline", "reference"])
    # Only a heading, or an item that is numbered 1, can end the paragraph above it.
    source = "\n".join("#" if n in labels else line for n, line in enumerate(lines))
    tokens = parser.parse(_NUMBER.sub(lambda found: found[1] + "1".zfill(len(found[2])), source))
    if deep := next((token.map for token in tokens if token.map and token.level > _DEEPEST), None):
        raise BadInput(f"line {deep[0] + 1}: lists or quotes are nested too deeply.")
    around = [Part("section", 0, len(lines))]
    for part in _nested(_parts(SyntaxTreeNode(tokens), lines, labels)):
        while part.kind == "section" and around[-1].level >= part.level:
            around.pop().end = part.start
        around[-1].parts.append(part)
        if part.kind == "section":
            around.append(part)
    return around[0]


def _nested(parts: Iterable[Part]) -> list[Part]:
    """Markdown wants three spaces under `1.`, and people type two."""
    outer: list[Part] = []
    for part in parts:
        last = outer[-1] if outer and outer[-1].kind == "item" else None
        slip = part.kind == "item" and last is not None and part.numbered == last.numbered
        if last and part.kind not in ("section", "rule") and part.level > last.level + slip:
            last.parts.append(part)
            last.end = part.end
        else:
            outer.append(part)
    return outer


def _parts(parent: SyntaxTreeNode, lines: list[str], labels: set[int]) -> Iterator[Part]:
    for node in parent.children:
        start, end = node.map or (0, 0)
        first = lines[start].expandtabs(4)
        part = Part("text", start, end, first.strip(), start + 1, len(first) - len(first.lstrip()))
        match node.type:
            case "bullet_list" | "ordered_list":
                yield from _parts(node, lines, labels)
                continue
            case "list_item":
                part.kind, part.title = "item", _MARKER.sub("", lines[start], count=1)
                part.numbered = parent.type == "ordered_list"
                part.parts = _nested(_parts(node, lines, labels))
            case "heading" if start in labels:
                part.kind = "label"
            case "heading" if parent.is_root:
                underlined = node.markup in ("=", "-")
                words = " ".join(lines[start : end - 1]) if underlined else node.children[0].content
                title = " ".join(words.split())
                part = Part("section", start, len(lines), title, end, int(node.tag[1]))
            case "fence":
                _check_closed(node, lines)
                part.kind = "code"
            case "table":
                part.kind = "table"
            case "hr":
                part.kind = "rule"
            case "html_block" if part.title.startswith("<!--"):
                if end >= len(lines) - 1 and "-->" not in node.content:
                    raise BadInput(f"line {start + 1}: this comment is never closed with `-->`.")
                part.kind = "comment"
        yield part


def _check_closed(fence: SyntaxTreeNode, lines: list[str]) -> None:
    """One that is left open would swallow every task after it."""
    start, end = fence.map or (0, 0)
    if fence.level == 0 and (
        end - start < 2 or not lines[end - 1].strip().startswith(fence.markup)
    ):
        raise BadInput(f"line {start + 1}: this code block is never closed with {fence.markup}.")
