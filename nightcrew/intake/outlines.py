"""Markdown as a tree of sections, list items and text, each with the lines that it spans."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from nightcrew.core.errors import BadInput

MAX_LINES = 20_000
BOX = r"(?:\[(?P<mark>[ \t]*+[xX✓✔~/-]?[ \t]*)\](?![(\[])|(?P<sign>[☐☑☒✅]))"
_DEEPEST = 60
_FRONT_MATTER = re.compile(r"\A\n*---\n(?:[\w-]+:.*\n)(?:(?:[\w-]+:|[ -] ).*\n)*---$", re.M)
_LOOSE_BOX = re.compile(rf"^([ \t]*+)(?:([-*+]|\d+[.)])|[•\u2013\u2014])?[ \t]*(?={BOX})")
_LOOSE_BULLET = re.compile(r"^([ \t]*)•[ \t]*")
_LOOSE_HEADING = re.compile(r"^(#{2,6})(?=[^\W\d])")
_INVISIBLE = re.compile(r"[\0\u200b\ufeff]|\x1b\[[\d;]*m")
_MARKER = re.compile(r"\s*(?:[-*+]|\d+[.)])\s*")


@dataclass
class Part:
    kind: Literal["section", "item", "text", "code", "rule", "comment"]
    start: int
    end: int
    title: str = ""
    """A heading's text, an item's first line without its bullet, or a paragraph's last line."""
    body: int = 0
    """The line after the title."""
    level: int = 0
    parts: list["Part"] = field(default_factory=list)

    def of(self, kind: str) -> list["Part"]:
        return [part for part in self.parts if part.kind == kind]

    def walk(self) -> Iterator["Part"]:
        for part in self.parts:
            yield part
            yield from part.walk()


def outline(text: str) -> tuple[Part, list[str]]:
    """The whole as one section, and its lines."""
    text = _FRONT_MATTER.sub(lambda found: "\n" * found[0].count("\n"), text.rstrip("\x1a"))
    lines = textwrap.dedent(text).split("\n")
    if len(lines) > MAX_LINES:
        raise BadInput(f"line {MAX_LINES:,}: the file goes on past the limit of that many lines.")
    whole = _sections(lines)
    verbatim = {
        number
        for part in whole.walk()
        if part.kind in ("code", "comment")
        for number in range(part.start, part.end)
    }
    mended = [line if n in verbatim else _mended(line) for n, line in enumerate(lines)]
    return whole if mended == lines else _sections(mended), mended


def _mended(line: str) -> str:
    """People write `-[ ]`, a box with no bullet and `##Title`, which Markdown takes for prose."""
    line = _INVISIBLE.sub("", line).replace("\u00a0", " ").rstrip()
    line = _LOOSE_BOX.sub(lambda found: f"{found[1]}{found[2] or '-'} ", line)
    return _LOOSE_HEADING.sub(r"\1 ", _LOOSE_BULLET.sub(r"\1- ", line))


def _sections(lines: list[str]) -> Part:
    parser = MarkdownIt("commonmark", {"maxNesting": 2 * _DEEPEST}).disable(["inline", "reference"])
    tokens = parser.parse("\n".join(lines))
    if deep := next((token.map for token in tokens if token.map and token.level > _DEEPEST), None):
        raise BadInput(f"line {deep[0] + 1}: lists or quotes are nested too deeply.")
    around = [Part("section", 0, len(lines))]
    for part in _parts(SyntaxTreeNode(tokens), lines):
        while part.kind == "section" and around[-1].level >= part.level:
            around.pop().end = part.start
        around[-1].parts.append(part)
        if part.kind == "section":
            around.append(part)
    return around[0]


def _parts(parent: SyntaxTreeNode, lines: list[str]) -> Iterator[Part]:
    for node in parent.children:
        start, end = node.map or (0, 0)
        match node.type:
            case "bullet_list" | "ordered_list":
                yield from _parts(node, lines)
            case "list_item":
                title, inner = _MARKER.sub("", lines[start], count=1), list(_parts(node, lines))
                yield Part("item", start, end, title, start + 1, parts=inner)
            case "heading" if parent.is_root:
                title = " ".join(node.children[0].content.split())
                yield Part("section", start, len(lines), title, end, int(node.tag[1]))
            case "fence":
                _check_closed(node, lines)
                yield Part("code", start, end)
            case "hr":
                yield Part("rule", start, end)
            case "html_block" if lines[start].lstrip().startswith("<!--"):
                if end >= len(lines) - 1 and "-->" not in node.content:
                    raise BadInput(f"line {start + 1}: this comment is never closed with `-->`.")
                yield Part("comment", start, end)
            case _:
                yield Part("text", start, end, lines[end - 1].strip())


def _check_closed(fence: SyntaxTreeNode, lines: list[str]) -> None:
    """One that is left open would swallow every task after it."""
    start, end = fence.map or (0, 0)
    if fence.level == 0 and (
        end - start < 2 or not lines[end - 1].strip().startswith(fence.markup)
    ):
        raise BadInput(f"line {start + 1}: this code block is never closed with {fence.markup}.")
