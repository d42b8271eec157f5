"""The tasks of a Markdown file: its checkboxes, or else its headings and plain items.

Each block ends up in one of four ways: in a task, as a note in the briefs of the tasks around it,
ticked off, or named in a remark. A file that can be read in two ways is refused.
"""

import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import MAX_SETTINGS_BYTES
from nightcrew.core.text import one_line
from nightcrew.intake.backlog.markdown.fields import BRACKETED, check_fields, field_in, split_title
from nightcrew.intake.backlog.markdown.outline import Part, arranged, outline
from nightcrew.intake.backlog.markdown.titles import (
    LIST_LABEL,
    LIST_WORD,
    SOUNDS_CLOSED,
    Role,
    Status,
    box_of,
    has_open_box,
    status_named,
    status_of,
)
from nightcrew.intake.documents import Document

_REMARKS = 10
_STATUS_LINE = re.compile(r"(?i)\W*status\W*:(.*)")
_HOW_TO_LIST = "Start each task on a line of its own, with `- [ ]`, or make it a heading: `## [ ]`."
_GUIDANCE = (Role.RULES, Role.OUT_OF_SCOPE)
_OF_A_TASK = (Role.CRITERIA, Role.DETAIL, Role.NOTES)


@dataclass(frozen=True)
class Entry:
    line: int
    ticked: bool
    fields: Document


@dataclass(frozen=True)
class _Place:
    """What the headings, labels and text around a task say of it."""

    titles: tuple[str, ...] = ()
    notes: tuple[Part, ...] = ()
    """The nearest first."""
    ticked: bool = False

    def within(self, part: Part) -> "_Place":
        done = part.role is Role.DONE or status_of(part.title)[0] in (Status.TICKED, Status.MARKED)
        title = part.title.strip("*_:") if part.kind == "label" else part.title.rstrip(":")
        telling = () if part.role is Role.GROUP or _opens_a_list(part) else (title,)
        return _Place((*self.titles, *telling), self.notes, self.ticked or done)


def read_markdown(text: str) -> tuple[list[Entry], list[str]]:
    """The tasks, and a remark on each thing that is in none of them and is not ticked off."""
    reader = _Reader(*outline(text))
    entries = reader.entries()
    remarks = [f"line {line + 1}: {said}" for line, said in sorted(reader.remarks.items())]
    if len(remarks) > _REMARKS:
        remarks[_REMARKS:] = [f"{len(remarks) - _REMARKS:,} more lines are not tasks either."]
    return entries, remarks


class _Reader:
    def __init__(self, whole: Part, lines: list[str]) -> None:
        self.whole, self.lines = whole, lines
        self.code, self.hidden = whole.lines_of("code"), whole.lines_of("comment")
        self.marked = any(map(_is_marked, whole.walk()))
        self.boxed = not self.marked and any(map(_holds_a_box, _items_but_criteria(whole)))
        self.remarks: dict[int, str] = {}
        self.unused: dict[int, Part] = {}
        """The notes that no brief has taken yet, by their first line."""
        self.size = 0

    def entries(self) -> list[Entry]:
        top, place = self.whole, _Place()
        sections = top.of("section")
        if len(sections) == 1 and not top.of("item") and not place.within(sections[0]).ticked:
            top = sections[0] if sections[0].role not in _GUIDANCE else top
        if top is not self.whole:  # It is the file's title.
            place = self._noting(self.whole.of("label", "text", "table", "code"), place)
        if _is_marked(top) or _reads_as_a_task(top):
            return list(self._task(top, place))
        self._check_title(top)
        entries = list(self._group(top, place))
        for line, note in sorted(self.unused.items()):
            # A backlog that has been emptied keeps its title and its sentences.
            if not entries and not (LIST_WORD.search(top.title) and self._text(note)[-1] == "."):
                raise BadInput(f"line {line + 1}: this is text, not a task. {_HOW_TO_LIST}")
            self.remarks[line] = f"this text has no task to go with. {_HOW_TO_LIST}"
        return entries

    def _check_title(self, top: Part) -> None:
        """The title may be the one task, or the sections may be tasks whose boxes are steps."""
        sections = [s for s in top.of("section") if s.role in (Role.UNKNOWN, Role.GROUP)]
        if self.boxed:
            boxed = list(filter(_holds_a_box, sections))
            clear = top.of("item") or any(map(_names_a_list, boxed))
            if boxed and len(sections) > 2 * len(boxed) and not clear:
                raise _ambiguous(boxed[0])
        elif top.title and not self.marked and not _names_a_list(top):
            detailed = any(part.role is Role.DETAIL for part in top.of("section"))
            if detailed or (top.of("item") and top.of("text", "table", "label")):
                raise _ambiguous(top)
            if top.of("item"):
                self._remark(top, _Place(), "is taken for the file's title")

    def _group(self, group: Part, place: _Place) -> Iterator[Entry]:
        parts = arranged(group.parts, self.lines) if group.kind == "section" else group.parts
        if group.kind == "item":  # Its first paragraph starts with its title.
            parts = [replace(p, start=max(p.start, group.body)) for p in parts]
        parts = [p for p in parts if p.start < p.end and p.kind not in ("rule", "comment")]
        place = self._noting(list(filter(self._is_note, parts)), place)
        members = [part for part in parts if not self._is_note(part)]
        if not place.ticked:
            self._check_peers(members)
        elif strays := [
            p for p in parts if p.kind == "label" and p.role in (Role.GROUP, *_GUIDANCE)
        ]:
            self.remarks[strays[0].start] = "this is under a heading that is done, so it is too."
        for part in members:
            if why := self._why_left_out(part):
                self._remark(part, place.within(part), why)
            elif self._is_group(part):
                self._check_group(part, place)
                yield from self._group(part, place.within(part))
            else:
                yield from self._task(part, place)

    def _is_note(self, part: Part) -> bool:
        """Whether it is said of the tasks around it."""
        if part.kind in ("text", "table", "code"):
            return True
        if not _heads(part) or _is_marked(part):
            return False
        if part.role is Role.RULES and _holds_work(part):
            raise _question(
                part,
                "a list of rules",
                "If so, take their boxes away. If they are tasks, give it another name.",
            )
        bare_label = part.kind == "label" and part.role is Role.UNKNOWN and not part.of("item")
        describes = part.role is Role.DETAIL and not _holds_work(part)
        return bare_label or describes or part.role in (*_GUIDANCE, Role.CRITERIA)

    def _why_left_out(self, part: Part) -> str | None:
        if _is_marked(part) or box_of(part.title) or part.role is Role.DONE:
            return None
        if _heads(part) and (part.role is Role.LATER or status_of(part.title)[0] is Status.LATER):
            return "is put off"
        if _heads(part) and part.role is Role.NOTES and not _holds_work(part):
            return "is taken for a note"
        if self.boxed and not _holds_a_box(part):
            return "has no checkbox" if part.kind == "item" else "has no checkbox under it"
        return None

    def _is_group(self, part: Part) -> bool:
        if _is_marked(part) or (part.kind == "item" and box_of(part.title)):
            return False
        named = _heads(part) and part.role in (Role.GROUP, Role.DONE)
        inner = [p for p in part.of("section") if p.role not in _GUIDANCE]
        if named or self.boxed or part.kind == "label" or any(map(_is_marked, inner)):
            return True
        described = part.of("text", "table", "label") or any(p.role in _OF_A_TASK for p in inner)
        return bool(inner) and not described

    def _check_group(self, part: Part, place: _Place) -> None:
        if place.within(part).ticked:
            if not place.ticked and part.role is not Role.DONE:
                self._remark_on_open_boxes(part)
        elif part.role is Role.UNKNOWN and SOUNDS_CLOSED.search(part.title):
            raise _question(
                part, "still to do", "If so, reword it. If not, name it `Done` or `Won't do`."
            )
        elif part.kind == "label" and not self.boxed and not _opens_a_list(part):
            raise _ambiguous(part)

    def _check_peers(self, members: list[Part]) -> None:
        for above, item in pairwise(members):
            if above.kind == item.kind == "item" and not (item.numbered and above.numbered):
                switches = item.numbered != above.numbered and not self.boxed
                if switches or item.level > above.level:
                    raise _question(
                        item,
                        "a task, or part of the item above",
                        "If a task, line it up and mark it like that one. If a part, indent it by "
                        "four spaces.",
                    )
        tasks = [p for p in members if not self._why_left_out(p) and not self._is_group(p)]
        headings = [p for p in tasks if p.kind == "section"]
        filled = [p for p in headings if p.parts]
        if filled and not self.marked and all(p.parts == p.of("item") for p in filled):
            raise _ambiguous(filled[0])
        if headings and tasks[0].kind == "item":
            raise _question(
                tasks[0],
                "a task, like the headings below",
                "If so, make it a heading. If it is for every task, put `Rules:` above it.",
            )

    def _noting(self, notes: list[Part], place: _Place) -> _Place:
        kept = []
        for note in notes:
            text = re.sub("`.*?`", "", self._text(note)) if note.kind in ("text", "table") else ""
            if place.ticked:
                kept.append(note)  # It tells apart the ids of tasks that share a title.
            elif note.is_table_of_tasks or (note.kind == "table" and "[ ]" in text):
                raise BadInput(f"line {note.start + 1}: a table gives no tasks. {_HOW_TO_LIST}")
            elif "[ ]" in text:
                self.remarks[note.start] = "this box is in a quote or in other text, not a task."
            else:
                kept.append(self.unused.setdefault(note.start, note))
        return replace(place, notes=(*kept, *place.notes))

    def _task(self, part: Part, place: _Place) -> Iterator[Entry]:
        shown = [n for n in range(part.body, part.end) if n not in self.hidden]
        prose = {n: self.lines[n] for n in shown if n not in self.code}
        status, words = status_of(part.title)
        said = (
            status_named(found[1]) for found in map(_STATUS_LINE.match, prose.values()) if found
        )
        if place.ticked:
            status = Status.TICKED
        elif status is Status.OPEN:
            status = next(said, None) or status
        title, fields = split_title(words)
        if status is Status.OPEN:
            if part.kind == "item" and field_in(part.title):
                raise _question(
                    part, "a task", "If so, give it a `[ ]`. If it is part of one, indent it."
                )
            check_fields(words, prose)
            if stray := BRACKETED.search(title):
                self.remarks[part.start] = (
                    f"`{one_line(stray[0], 60)}` does not end the title, so it is only text."
                )
        elif not place.ticked:
            self._account_for_closed(part, status, prose)
        if status is not Status.LATER:
            settings = {n: field for n, line in prose.items() if (field := field_in(line))}
            brief = self._brief(part, title, [n for n in shown if n not in settings], place)
            fields = {"brief": brief} | fields | dict(settings.values())
            yield Entry(part.start + 1, status is not Status.OPEN, fields)

    def _account_for_closed(self, part: Part, status: Status, prose: dict[int, str]) -> None:
        if status is Status.UNCLEAR:
            raise _question(
                part,
                "a task that is still to do",
                "If so, give it a `[ ]` and strike none of it out. If not, give it `[x]`.",
            )
        if status is Status.TICKED:
            self._remark_on_open_boxes(part)
        else:
            why = "is put off" if status is Status.LATER else "is marked as done"
            self._remark(part, _Place(), why)
        if part.kind == "item" and (loose := [n for n, line in prose.items() if line[:1].strip()]):
            self.remarks[loose[0]] = "this is left out with the item above it."

    def _brief(self, part: Part, title: str, numbers: list[int], place: _Place) -> str:
        body = self._joined(numbers).removesuffix("---").rstrip()
        gap = "\n" if part.kind == "item" and numbers and self.lines[numbers[0]] else "\n\n"
        own = f"{title}{gap}{body}".strip()
        listed = [f"Listed under: {' > '.join(place.titles)}"] if place.titles else []
        brief = "\n\n".join([own, *listed, *map(self._text, place.notes)]) if own else ""
        for note in place.notes:
            self.unused.pop(note.start, None)
        self.size += len(brief)
        if self.size > MAX_SETTINGS_BYTES:  # A note is repeated in each of its tasks.
            raise BadInput(
                f"line {part.start + 1}: the briefs so far are over the limit of "
                f"{MAX_SETTINGS_BYTES:,} bytes."
            )
        return brief

    def _text(self, part: Part) -> str:
        return self._joined(n for n in range(part.start, part.end) if n not in self.hidden)

    def _joined(self, numbers: Iterable[int]) -> str:
        return textwrap.dedent("\n".join(self.lines[n] for n in numbers)).strip("\n")

    def _remark(self, part: Part, place: _Place, why: str) -> None:
        if not place.ticked and (part.parts or part.role is not Role.GROUP):
            self.remarks[part.start] = f"`{one_line(part.title, 60)}` {why}, so it is not a task."

    def _remark_on_open_boxes(self, part: Part) -> None:
        if _holds_work(part):
            self.remarks[part.start] = "this is ticked off, so its open boxes are left out too."


def _question(part: Part, what: str, advice: str) -> BadInput:
    return BadInput(f"line {part.start + 1}: is `{one_line(part.title)}` {what}? {advice}")


def _ambiguous(part: Part) -> BadInput:
    how = "put `[ ]` before its title" if part.kind == "section" else "start it with `## [ ]`"
    return _question(
        part,
        "one task, or is each item under it one",
        f"If it is a task, {how}. If the items are, give each a `[ ]` and put them under a heading "
        "such as `Tasks`.",
    )


def _is_marked(section: Part) -> bool:
    """Whether a heading has a box or a task's settings, which leaves no doubt."""
    if section.kind != "section" or not section.title:
        return False
    opening = section.parts[0].title if section.parts else ""
    return bool(box_of(section.title) or split_title(section.title)[1] or field_in(opening))


def _reads_as_a_task(top: Part) -> bool:
    """Whether a file's one heading is a task, as in a bug report, rather than its title."""
    if not top.title or top.role is not Role.UNKNOWN or any(_items_but_criteria(top)):
        return False
    if any(_is_marked(p) or p.role not in (*_OF_A_TASK, *_GUIDANCE) for p in top.of("section")):
        return False
    described = any(p.role in (Role.CRITERIA, Role.DETAIL) for p in top.of("section", "label"))
    return (described or top.level > 1) and not _names_a_list(top)


def _names_a_list(part: Part) -> bool:
    return part.role is Role.GROUP or bool(LIST_WORD.search(part.title))


def _opens_a_list(part: Part) -> bool:
    """Whether it is a label that only says that tasks follow."""
    return part.kind == "label" and bool(
        part.role is Role.GROUP or LIST_LABEL.fullmatch(part.title)
    )


def _heads(part: Part) -> bool:
    return part.kind in ("section", "label") or (part.kind == "item" and bool(part.of("item")))


def _holds_a_box(part: Part) -> bool:
    return any(p.kind == "item" and box_of(p.title) for p in (part, *part.walk()))


def _holds_work(part: Part) -> bool:
    return any(_is_marked(p) or (p.kind == "item" and has_open_box(p.title)) for p in part.walk())


def _items_but_criteria(section: Part) -> Iterator[Part]:
    """Its list items, other than acceptance criteria and what is out of scope."""
    role = section.role
    for part in section.parts:
        if part.kind == "section":
            yield from _items_but_criteria(part)
        elif part.kind in ("label", "text"):
            role = part.role
        elif part.kind == "item" and not {role, part.role} & {Role.CRITERIA, Role.OUT_OF_SCOPE}:
            yield part
