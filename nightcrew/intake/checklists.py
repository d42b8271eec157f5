"""Finding the tasks in Markdown: its checkboxes, or else its headings, or else its one list."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import takewhile

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import MAX_SETTINGS_BYTES
from nightcrew.core.text import one_line
from nightcrew.intake.documents import Document
from nightcrew.intake.outlines import BOX, Part, outline

_BOX = re.compile(rf"{BOX}\s*")
_FIELD = re.compile(r"(?i)\s*(?:[-*+] +)?[*_]*(id|after|test)[*_]*:(?:[*_]+(?= ))? *(\S.*)")
_BRACKETED = re.compile(r"\(((?:id|after): [^()]{1,500})\)")
_IN_TITLE = re.compile(f"{_BRACKETED.pattern}$")
_NAMES = re.compile(r"`?[\w.-]+`?(?: *, *`?[\w.-]+`?)*")
_REMARKS = 10


def _named(names: str) -> re.Pattern[str]:
    return re.compile(rf"(?i)[\W\d]*(?:{names})\W*")


_CRITERIA_NAMES = (
    r"acceptance(?: criteria| tests)?|(?:success )?criteria|done when|definition of done"
)
_CRITERIA = _named(_CRITERIA_NAMES)
_DETAIL = _named(
    f"{_CRITERIA_NAMES}|description|details|context|background|problem|goal|requirements|notes?"
    "|steps(?: to reproduce)?|(?:expected|actual)(?: behaviou?r)?"
)
_ASIDE = _named(
    "notes?|context|background|overview|introduction|conventions|(?:table of )?contents"
)
_GROUP = _named("to.?do|backlog|tasks|bugs|features|chores|in progress|doing|next|tonight")
_LIST = re.compile(r"(?i)\b(to.?dos?|backlog|tasks|tonight|plans?|roadmap|sprint)\b")
_DONE = _named("done|completed?|finished|shipped|archived?")


@dataclass(frozen=True)
class Entry:
    line: int
    ticked: bool
    fields: Document


@dataclass(frozen=True)
class _Place:
    """What the headings and bullets above a task say of it."""

    titles: tuple[str, ...] = ()
    text: tuple[Part, ...] = ()
    ticked: bool = False

    def within(self, part: Part) -> "_Place":
        done = self.ticked or _is_ticked(part) or bool(_DONE.fullmatch(part.title))
        telling = () if _GROUP.fullmatch(part.title) else (part.title.rstrip(":"),)
        return _Place((*self.titles, *telling), self.text, done)


def read_markdown(text: str) -> tuple[list[Entry], list[str]]:
    """The tasks, and a remark on each thing that looks like one and is not."""
    reader = _Reader(*outline(text))
    entries = reader.entries()
    remarks = [f"line {line + 1}: {said}" for line, said in sorted(reader.remarks.items())]
    if len(remarks) > _REMARKS:
        remarks[_REMARKS:] = [f"{len(remarks) - _REMARKS:,} more lines are not tasks either."]
    return entries, remarks


class _Reader:
    def __init__(self, whole: Part, lines: list[str]) -> None:
        self.whole, self.lines = whole, lines
        self.remarks: dict[int, str] = {}
        self.code, self.hidden = (
            {n for part in whole.walk() if part.kind == kind for n in range(part.start, part.end)}
            for kind in ("code", "comment")
        )
        self.taken: set[int] = set()
        self.size = 0

    def entries(self) -> list[Entry]:
        top = self._below_the_title()
        sections = [part for part in self.whole.walk() if part.kind == "section"]
        if not any(map(self._is_marked, sections)) and any(map(_has_box, _loose_items(self.whole))):
            _check_boxes_are_not_steps(top)
            entries = list(self._items(top, _Place(), boxed=True))
        elif self._is_marked(top) or (top.title and not self._is_group(top, titled=True)):
            entries = [self._entry(top, _Place())]
        elif top.of("section") and not self._is_one_list(top):
            entries = list(self._headings(top, _Place()))
        elif top.title and top.of("text") and top.of("item") and not _LIST.search(top.title):
            raise _ambiguous(top)
        else:
            entries = list(self._items(top, _Place(), boxed=False))
        self._remark_on_stray_boxes()
        return entries

    def _below_the_title(self) -> Part:
        """The file's title names no task, and the text under it belongs to none."""
        sections = self.whole.of("section")
        alone = len(sections) == 1 and not self.whole.of("item")
        return sections[0] if alone and not _DONE.fullmatch(sections[0].title) else self.whole

    def _is_marked(self, section: Part) -> bool:
        """Whether a heading has a box or a task's settings, which leaves no doubt."""
        if not section.title:
            return False
        opening = next((line for line in self.lines[section.body : section.end] if line), "")
        return bool(_BOX.match(section.title) or _IN_TITLE.search(section.title) or _field(opening))

    def _is_group(self, section: Part, titled: bool = False) -> bool:
        inner = section.of("section")
        if self._is_marked(section):
            return False
        if any(pattern.fullmatch(section.title) for pattern in (_GROUP, _DONE)):
            return True
        if any(map(self._is_marked, inner)):
            return True
        if titled:
            return any(_loose_items(section)) if all(map(_is_detail, inner)) else True
        return bool(inner) and not section.of("text") and not any(map(_is_detail, inner))

    def _is_one_list(self, top: Part) -> bool:
        """Bullets under headings such as "Bugs" are tasks. Under others they may be details."""
        sections = [s for s in top.of("section") if not _ASIDE.fullmatch(s.title)]
        bare = [s for s in sections if s.parts and s.parts == s.of("item")]
        if any(map(self._is_marked, sections)) or len(bare) < sum(bool(s.parts) for s in sections):
            return False
        if unclear := [section for section in bare if not self._is_group(section)]:
            raise _ambiguous(unclear[0])
        return bool(bare) or not sections

    def _headings(self, group: Part, place: _Place) -> Iterator[Entry]:
        if (place.titles or _GROUP.fullmatch(group.title)) and not group.of("section"):
            yield from self._items(group, place, boxed=False)
        for section in group.of("section"):
            if self._is_group(section):
                yield from self._headings(section, place.within(section))
            elif _ASIDE.fullmatch(section.title):
                self._remark(section, place, "is taken for a note")
            else:
                yield self._entry(section, place)

    def _items(self, group: Part, place: _Place, boxed: bool) -> Iterator[Entry]:
        parts = _with_continuations([part for part in group.parts if part.kind != "section"])
        if group.kind == "section" and place.titles:
            place = replace(place, text=(*place.text, *_opening_text(parts)))
        for item in (part for part in parts if part.kind == "item"):
            if _has_box(item, nested=False) or not boxed:
                yield self._entry(item, place)
            elif _has_box(item):
                yield from self._items(item, place.within(item), boxed)
            else:
                self._remark(item, place, "has no checkbox")
        for section in group.of("section"):
            if boxed and not _has_box(section):
                self._remark(section, place.within(section), "has no checkbox under it")
            elif not boxed and _ASIDE.fullmatch(section.title):
                self._remark(section, place, "is taken for a note")
            else:
                yield from self._items(section, place.within(section), boxed)

    def _entry(self, part: Part, place: _Place) -> Entry:
        self.taken.update(range(part.start, part.end))
        ticked = place.ticked or _is_ticked(part)
        if ticked and any(_has_box(p, nested=False) and not _is_ticked(p) for p in part.walk()):
            self.remarks[part.start] = "this is ticked off, so its open boxes are left out too."
        title, fields = _split_title(part.title)
        if not ticked and (stray := _BRACKETED.search(title)):
            self.remarks[part.start] = (
                f"`{one_line(stray[0], 60)}` does not end the title, so it is only text."
            )
        numbers = [n for n in range(part.body, part.end) if n not in self.hidden]
        for number in numbers:
            if number not in self.code and (found := _field(self.lines[number])):
                if found[0] in fields and not ticked:
                    raise BadInput(f"line {number + 1}: the task has `{found[0]}` already.")
                fields[found[0]] = found[1]
        kept = [self.lines[n] for n in numbers if n in self.code or not _field(self.lines[n])]
        body = _dedented(kept).removesuffix("---").rstrip()
        gap = "\n" if part.kind == "item" and kept and kept[0] else "\n\n"
        own = f"{title}{gap}{body}".strip()
        brief = "\n\n".join([own, *self._context(place)]) if own else ""
        self.size += len(brief)
        if self.size > MAX_SETTINGS_BYTES:  # A section's text is repeated in each of its tasks.
            raise BadInput(
                f"line {part.start + 1}: the briefs so far are over the limit of "
                f"{MAX_SETTINGS_BYTES:,} bytes."
            )
        return Entry(part.start + 1, ticked, {"brief": brief} | fields)

    def _context(self, place: _Place) -> Iterator[str]:
        if place.titles:
            yield f"Listed under: {' > '.join(place.titles)}"
        yield from (_dedented(self.lines[part.start : part.end]) for part in place.text)

    def _remark(self, part: Part, place: _Place, why: str) -> None:
        if not place.ticked and (part.parts or not _GROUP.fullmatch(part.title)):
            self.remarks[part.start] = f"`{one_line(part.title, 60)}` {why}, so it is not a task."

    def _remark_on_stray_boxes(self) -> None:
        for number in set(range(len(self.lines))) - self.taken - self.code - self.hidden:
            if re.search(r"\[ \]", self.lines[number]):
                self.remarks[number] = (
                    "this box is in a quote, a table or indented code, not a task."
                )


def _ambiguous(section: Part) -> BadInput:
    return BadInput(
        f"line {section.start + 1}: is `{one_line(section.title)}` one task, or is each item under "
        "it one? If it is a task, put `[ ]` before its title. If the items are, give each a `[ ]` "
        "and put them under a heading such as `Tasks`."
    )


def _check_boxes_are_not_steps(top: Part) -> None:
    """Where most sections get by without boxes, the sections may well be the tasks."""
    named = (_ASIDE, _DONE)
    sections = [s for s in top.of("section") if not any(n.fullmatch(s.title) for n in named)]
    boxed = [section for section in sections if _has_box(section)]
    clear = top.of("item") or any(_GROUP.fullmatch(s.title) or _LIST.search(s.title) for s in boxed)
    if boxed and len(sections) > 2 * len(boxed) and not clear:
        raise _ambiguous(boxed[0])


def _has_box(part: Part, nested: bool = True) -> bool:
    parts = [part, *part.walk()] if nested else [part]
    return any(p.kind == "item" and _BOX.match(p.title) for p in parts)


def _is_ticked(part: Part) -> bool:
    box = _BOX.match(part.title)
    is_open = not box or (box["mark"] or box["sign"] or "").strip() in ("", "/", "☐")
    return not is_open or bool(re.fullmatch(r"~~[^~]+~~", _unboxed(part.title)))


def _unboxed(title: str) -> str:
    return title[box.end() :] if (box := _BOX.match(title)) else title


def _is_detail(section: Part) -> bool:
    return bool(_DETAIL.fullmatch(section.title))


def _loose_items(section: Part) -> Iterator[Part]:
    """The list items in it, other than those that a label calls acceptance criteria."""
    label = section.title
    for part in section.parts:
        if part.kind == "section":
            yield from _loose_items(part)
        elif part.kind == "text":
            label = part.title
        elif part.kind == "item" and not any(map(_CRITERIA.fullmatch, (label, part.title))):
            yield part


def _with_continuations(parts: list[Part]) -> list[Part]:
    """Text or code after an item is part of it, indented or not, unless it labels what follows."""
    joined: list[Part] = []
    criteria = False
    for part, following in zip(parts, [*parts[1:], None], strict=False):
        labels = part.kind == "text" and following and following.kind == "item"
        if part.kind != "item":
            criteria = bool(labels and _CRITERIA.fullmatch(part.title))
        heads = labels and part.end - part.start == 1 and part.title.endswith((":", "**"))
        continues = part.kind in ("text", "code", "comment") and not heads
        if joined and joined[-1].kind == "item" and (criteria or continues):
            joined[-1] = replace(joined[-1], end=part.end)
        else:
            joined.append(part)
    return joined


def _opening_text(parts: list[Part]) -> list[Part]:
    opening = takewhile(lambda part: part.kind != "item", parts)
    return [part for part in opening if part.kind in ("text", "code")]


def _split_title(title: str) -> tuple[str, Document]:
    """`[ ] Title (id: a, after: b, c)`."""
    title = _unboxed(title)
    fields: Document = {}
    for _ in ("id", "after"):  # Each may have parentheses of its own.
        if found := _IN_TITLE.search(title):
            title = title[: found.start()].rstrip()
            fields |= dict(filter(None, map(_field, re.split(r"[,;] *(?=\w+: )", found[1]))))
    return title, fields


def _field(line: str) -> tuple[str, object] | None:
    """With a capital it may be prose, such as "Test: open the page", and must not be run."""
    if not (found := _FIELD.fullmatch(line)):
        return None
    key, value = found[1].lower(), found[2].strip()
    code = re.fullmatch(r"`([^`]+)`", value)
    if found[1] != key and not (code if key == "test" else _NAMES.fullmatch(value)):
        return None
    if key == "after":
        return key, re.findall(r"[^\s,;`\"'\[\]]+", value)
    return key, code[1] if code else value


def _dedented(lines: list[str]) -> str:
    return textwrap.dedent("\n".join(lines)).strip("\n")
