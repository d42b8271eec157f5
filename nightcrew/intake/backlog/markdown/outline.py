"""Markdown as a tree of sections, list items and text, each with the lines that it spans.

It is the tree that a person sees in the source, which differs from CommonMark's in two ways: a line
such as `Done:` is a label that ends the list above it, and any indent puts a block inside an item.
"""

import re
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, pairwise, takewhile
from typing import Literal

import yaml
from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

from nightcrew.core.errors import BadInput
from nightcrew.core.text import one_line, printable
from nightcrew.intake.backlog.markdown.fields import field_in
from nightcrew.intake.backlog.markdown.titles import (
    BOX,
    Role,
    box_of,
    has_open_box,
    role_of,
    status_named,
)
from nightcrew.intake.documents import parse

MAX_LINES = 20_000
_MAX_DEPTH = 60
_LOOSE_BOX = re.compile(rf"^([ \t]*+)(?:([-*+]|\d+[.)])|[•\u2013\u2014])?[ \t]*(?={BOX})")
_LOOSE_BULLET = re.compile(r"^([ \t]*)•[ \t]*")
_LOOSE_HEADING = re.compile(r"^(#{2,6})(?=[^\W\d])")
_INVISIBLE = re.compile(r"[\u200b\ufeff]|\x1b\[[\d;]*m")
_MARKER = re.compile(r"\s*(?:[-*+]|\d+[.)])\s*")
_ITEM = re.compile(r" {0,3}(?:[-*+]|\d+[.)])\s++(?![-*\s]*+$)")
_SENTENCE = re.compile(r"(?i)^(?:do not|don.t|never|always) |\[ \]|[.!?][*_)]{0,3}$")
_NUMBER = re.compile(r"(?m)^( *)(\d{1,3})(?=[.)] )")
_BOLD = re.compile(r"(\*\*|__)[^*_].*(?<![.!?])\1")
_TASK_COLUMN = re.compile(r"(?i)(?:^|\|)[ *]*+(?:tasks?|to.?do|title|status|done)[ *]*+(?:\||$)")
_SUMMARY = re.compile(r"<summary>(?:<\w+>)*([^<\n]{1,100})")
_MAY_HEAD_TASKS = (None, "group", "detail")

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
    def role(self) -> Role | None:
        return None if box_of(self.title) else role_of(self.title)

    @property
    def is_table_of_tasks(self) -> bool:
        return self.kind == "table" and bool(_TASK_COLUMN.search(self.title))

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
    """The whole file as one section, and its lines."""
    lines = textwrap.dedent(text.rstrip("\x1a")).split("\n")
    if len(lines) > MAX_LINES:
        raise BadInput(f"line {MAX_LINES:,}: the file goes on past the limit of that many lines.")
    skipped = _front_matter_end(lines)
    lines = [""] * skipped + textwrap.dedent("\n".join(lines[skipped:])).split("\n")
    draft = _tree(lines, labels=set())
    verbatim = draft.lines_of("code", "comment")
    lines = [line if n in verbatim else _normalised(line) for n, line in enumerate(lines)]
    headings = {part.start for part in draft.walk() if part.kind == "section"}
    return _tree(lines, set(_labels(lines, verbatim | headings))), lines


def _front_matter_end(lines: list[str]) -> int:
    """The index of the line after the front matter, or 0 if there is none."""
    first = next((number for number, line in enumerate(lines) if line), 0)
    if (fence := lines[first].strip()) not in ("---", "+++"):
        return 0
    inside = list(takewhile(lambda line: line.rstrip() not in (fence, "..."), lines[first + 1 :]))
    end, text = first + len(inside) + 2, printable("\n".join(inside))
    if fence == "---" and not _starts_with_a_key(text):
        return 0  # The line is a horizontal rule.
    # To YAML, a checkbox is a list and a heading is a comment, so either would be lost.
    if end <= len(lines) and not re.search(rf"(?m)^[ \t]*[-*+] {BOX}|^##", text):
        with suppress(BadInput, yaml.YAMLError):
            list(yaml.scan(text)) if fence == "---" else parse(text, "front matter")
            return end
    raise BadInput(
        f"line {first + 1}: is this front matter? If so, give it only keys and values, and close "
        f"it with `{fence}`. If not, take this line out."
    )


def _starts_with_a_key(text: str) -> bool:
    with suppress(yaml.YAMLError):
        return yaml.BlockMappingStartToken in map(type, islice(yaml.scan(text), 2))
    return False


def _normalised(line: str) -> str:
    """People write `-[ ]`, a box with no bullet and `##Title`, which Markdown takes for prose."""
    line = _INVISIBLE.sub("", line).replace("\u00a0", " ").rstrip()
    if box_of(line) or not line.startswith("✅"):
        line = _LOOSE_BOX.sub(lambda found: f"{found[1]}{found[2] or '-'} ", line)
    return _LOOSE_HEADING.sub(r"\1 ", _LOOSE_BULLET.sub(r"\1- ", line))


def _labels(lines: list[str], others: set[int]) -> Iterator[int]:
    """The unindented lines that act as headings."""
    filled = [number for number, line in enumerate(lines) if line]
    for number, below in pairwise(filled):
        line = lines[number]
        if number in others or line[0] in " \t#>|<" or _ITEM.match(line) or field_in(line):
            continue
        alone = number == 0 or lines[number - 1][:1] in ("", "#")
        if _ITEM.match(lines[below]):
            named = role_of(line) or line.rstrip("*_").endswith(":")
            phrase = alone and line.lstrip("*_")[:1].isupper() and not _SENTENCE.search(line)
            if named or phrase or _BOLD.fullmatch(line):
                yield number
        elif alone and (_BOLD.fullmatch(line) or role_of(line) in ("done", "later")):
            yield number


def _tree(lines: list[str], labels: set[int]) -> Part:
    parser = MarkdownIt("commonmark", {"maxNesting": 2 * _MAX_DEPTH})
    parser.enable("table").disable(["inline", "reference"])
    # Only a heading, or an item that is numbered 1, can end the paragraph above it.
    source = "\n".join("#" if n in labels else line for n, line in enumerate(lines))
    tokens = parser.parse(_NUMBER.sub(lambda found: found[1] + "1".zfill(len(found[2])), source))
    if deep := next(
        (token.map for token in tokens if token.map and token.level > _MAX_DEPTH), None
    ):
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
        tolerance = part.kind == "item" and last is not None and part.numbered == last.numbered
        if last and part.kind not in ("section", "rule") and part.level > last.level + tolerance:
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
            case "html_block" if summary := _SUMMARY.search(node.content):
                if status_named(summary[1]):
                    raise BadInput(f"line {start + 1}: make `{summary[1]}` a heading, not HTML.")
        yield part


def _check_closed(fence: SyntaxTreeNode, lines: list[str]) -> None:
    """A code block that is left open would swallow every task after it."""
    start, end = fence.map or (0, 0)
    if fence.level == 0 and (
        end - start < 2 or not lines[end - 1].strip().startswith(fence.markup)
    ):
        raise BadInput(f"line {start + 1}: this code block is never closed with {fence.markup}.")


def under_labels(parts: list[Part], lines: list[str]) -> list[Part]:
    """A section's parts, with each list inside its label and each item with what continues it."""
    runs: list[list[Part]] = [[]]
    for part in parts:
        if part.kind in ("label", "rule", "section") or _ends_label(runs[-1], part, lines):
            runs.append([])
        runs[-1].append(part)
    outer: list[Part] = []
    last_item: Part | None = None
    last_label = max((part.start for part in parts if part.kind == "label"), default=0)
    for run in filter(None, runs):
        label = run[0] if run[0].kind == "label" else None
        closed = label is not None and label.role not in _MAY_HEAD_TASKS
        inner, closing = _continued(run[1:] if label else run, lines, closed)
        if label and not closed and label.start < last_label:
            inner, closing = inner + closing, []  # Only the last label's text closes the section.
        end = (inner or run)[-1].end
        if label and last_item and _describes(label, inner):
            outer[-1].end = last_item.end = end
        else:
            outer += [replace(label, parts=inner, end=end)] if label else inner
            last_item = inner[-1] if inner and inner[-1].kind == "item" and not closed else None
        if closing:
            outer += closing
            last_item = None
    return outer


def _ends_label(run: list[Part], item: Part, lines: list[str]) -> bool:
    """Whether `item` is outside the label that starts `run`. Markdown does not mark that end."""
    if len(run) < 2 or run[0].kind != "label" or item.kind != "item":
        return False
    if run[-1].kind == "item" and lines[item.start - 1]:
        return False
    is_open, may_head = has_open_box(item.title), run[0].role in _MAY_HEAD_TASKS
    alike = box_of if may_head else has_open_box
    if is_open and run[1].kind == "item" and not alike(run[1].title):
        return True
    if may_head or (box_of(item.title) and not is_open):
        return False
    raise BadInput(
        f"line {item.start + 1}: is this item still under `{one_line(run[0].title, 60)}`? If so, "
        "close the gap above it. If it is a task, put `Tasks:` on the line above."
    )


def _continued(parts: list[Part], lines: list[str], closed: bool) -> tuple[list[Part], list[Part]]:
    """Joins unindented text to the item above it.

    Text after a list of items that have none is about the whole list, and is returned apart.
    """
    items = [number for number, part in enumerate(parts) if part.kind == "item"]
    bare = len(items) > (not closed) and all(p.kind != "text" for p in parts[items[0] : items[-1]])
    joined: list[Part] = []
    for number, part in enumerate(parts):
        closes = bare and number > items[-1] and part.kind == "text" and not lines[part.start - 1]
        if closes and not field_in(part.title):
            return joined, parts[number:]
        if joined and joined[-1].kind == "item" != part.kind and not part.is_table_of_tasks:
            joined[-1].end = part.end
        else:
            joined.append(replace(part))
    return joined, []


def _describes(label: Part, inner: list[Part]) -> bool:
    """Whether the label belongs to the item above it, as "Acceptance criteria:" does."""
    boxed = any(box_of(part.title) for part in inner)
    return label.role == "criteria" or (label.role == "detail" and not boxed)
