"""The tasks of a Markdown file, and their briefs.

Each block ends up in one of four ways: in a task, as a note in the briefs of the tasks around it,
ticked off, or named in a remark. A file that can be read in two ways is refused.
"""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import MAX_SETTINGS_BYTES
from nightcrew.core.text import one_line
from nightcrew.intake import layouts, titles
from nightcrew.intake.documents import Document
from nightcrew.intake.labels import arranged
from nightcrew.intake.layouts import GUIDANCE, Layout, ambiguous, holds_a_box, is_marked
from nightcrew.intake.outlines import Part, outline
from nightcrew.intake.task_fields import BRACKETED, check_fields, field_in, split_title
from nightcrew.intake.titles import Role, Status, has_box, has_open_box, status_of

_REMARKS = 10
_STATUS_LINE = re.compile(r"(?i)\W*status\W*:(.*)")
_HOW_TO_LIST = "Start each task on a line of its own, with `- [ ]`."
_UNDER_DONE = "this is under a heading that is done, so it is left out too."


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
    general: tuple[Part, ...] = ()
    """The notes that are under no title, which come last."""
    ticked: bool = False

    def within(self, part: Part) -> "_Place":
        closed = part.role is Role.DONE or _status_of_group(part) in (Status.TICKED, Status.DONE)
        place = replace(self, ticked=self.ticked or closed)
        if part.kind == "label" and self.titles:
            return place.noting([replace(part, end=part.body)])
        title = part.title.strip("*_:") if part.kind == "label" else part.title.rstrip(":")
        if part.role is Role.GROUP or (part.kind == "label" and titles.introduces_a_list(title)):
            return place
        return replace(place, titles=(*self.titles, title))

    def noting(self, notes: list[Part]) -> "_Place":
        if self.titles:
            return replace(self, notes=(*self.notes, *notes))
        return replace(self, general=(*self.general, *notes))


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
        self.whole, self.lines, self.layout = whole, lines, layouts.layout_of(whole, lines)
        self.code, self.hidden = whole.lines_of("code"), whole.lines_of("comment")
        self.remarks: dict[int, str] = {}
        self.unused: dict[int, Part] = {}
        """The notes that no brief has taken yet, by their first line."""
        self.size = 0

    def entries(self) -> list[Entry]:
        top, place = layouts.below_the_title(self.whole), _Place()
        if top is not self.whole:
            place = self._with_notes(self.whole.of("text", "table", "code"), place)
        read = self._task if self.layout is Layout.ONE_TASK else self._group
        entries = list(read(top, place))
        self._account_for_unused_notes(any_task=bool(entries), titled=bool(top.title))
        named = top.title and top.role is Role.UNKNOWN and not titles.mentions_a_list(top.title)
        if named and self.layout is Layout.ITEMS and top.of("item"):
            self._remark(top, place, "is taken for the file's title")
        return entries

    def _account_for_unused_notes(self, any_task: bool, titled: bool) -> None:
        # A title and a few sentences may be a backlog that has been emptied.
        emptied = titled and all(self._text(note).endswith(".") for note in self.unused.values())
        for line in sorted(self.unused):
            if not any_task and not emptied:
                raise BadInput(f"line {line + 1}: this is text, not a task. {_HOW_TO_LIST}")
            self.remarks[line] = f"this text has no task to go with. {_HOW_TO_LIST}"

    def _group(self, group: Part, place: _Place) -> Iterator[Entry]:
        parts = arranged(group.parts, self.lines) if group.kind == "section" else group.parts
        if group.kind == "item":  # Its first paragraph starts with its title.
            parts = [
                replace(p, start=max(p.start, group.body)) for p in parts if p.end > group.body
            ]
        notes = {part.start: part for part in parts if self._is_note(part, group)}
        place = self._with_notes(list(notes.values()), place)
        rest = [p for p in parts if p.start not in notes and p.kind not in ("rule", "comment")]
        if not place.ticked:
            self._check_items_are_peers(rest)
        for part in rest:
            yield from self._member(part, group, place)

    def _member(self, part: Part, group: Part, place: _Place) -> Iterator[Entry]:
        """A section, a label or an item is a task, a group of tasks, or left out."""
        if why := self._why_left_out(part, group, place):
            self._remark(part, place.within(part), why)
        elif self._is_group(part):
            self._check_group(part, place)
            yield from self._group(part, place.within(part))
        elif self.layout is Layout.HEADINGS and _is_loose(part, group, place):
            raise BadInput(
                f"line {part.start + 1}: is `{one_line(part.title)}` a task, like the headings "
                "below? If so, make it a heading. If it is for every task, put `Rules:` above it."
            )
        else:
            yield from self._task(part, place)

    def _why_left_out(self, part: Part, group: Part, place: _Place) -> str | None:
        if self.layout is Layout.MARKED_HEADINGS and _is_loose(part, group, place):
            return "is under no task's heading"
        if is_marked(part) or has_box(part.title):
            return None
        if _heads(part) and (part.role is Role.LATER or _status_of_group(part) is Status.LATER):
            return "is put off"
        if _heads(part) and part.role is Role.NOTES and not _holds_work(part):
            return "is taken for a note"
        if self.layout is Layout.CHECKBOXES and not holds_a_box(part):
            return "has no checkbox" if part.kind == "item" else "has no checkbox under it"
        return None

    def _is_group(self, part: Part) -> bool:
        if part.kind == "section":
            return self.layout is Layout.CHECKBOXES or layouts.is_group(part)
        if part.kind == "label":
            return True
        named = _heads(part) and part.role in (Role.GROUP, Role.DONE)
        return not has_box(part.title) and (self.layout is Layout.CHECKBOXES or named)

    def _check_group(self, part: Part, place: _Place) -> None:
        plain = self.layout in (Layout.ITEMS, Layout.HEADINGS)
        if place.ticked:
            if part.kind == "label" and part.role is Role.GROUP:
                self.remarks[part.start] = _UNDER_DONE
        elif place.within(part).ticked:
            if part.role is not Role.DONE:
                self._remark_on_open_boxes(part)
        elif titles.speaks_of_no_work(part.title):
            raise BadInput(
                f"line {part.start + 1}: is what is under `{one_line(part.title)}` still to do? "
                "If not, name it `Done` or `Won't do`. If it is, reword the name."
            )
        elif part.kind == "label" and plain and not titles.introduces_a_list(part.title):
            raise ambiguous(part)

    def _is_note(self, part: Part, group: Part) -> bool:
        """Whether it is said of the tasks around it."""
        if part.kind in ("text", "table", "code"):
            return True
        if not _heads(part) or is_marked(part):
            return False
        if part.role is Role.RULES and _holds_work(part):
            raise BadInput(
                f"line {part.start + 1}: does `{one_line(part.title)}` hold rules or tasks? If "
                "rules, take their boxes away. If tasks, give it another name."
            )
        if part.role is Role.DETAIL and self.layout is Layout.HEADINGS:
            peers = [s for s in group.of("section") if s.role is Role.UNKNOWN]
            if peers and group.title and not titles.mentions_a_list(group.title):
                raise ambiguous(group)
        if part.role is Role.DETAIL:
            return self.layout is not Layout.CHECKBOXES and not any(map(is_marked, part.walk()))
        return part.role in (*GUIDANCE, Role.CRITERIA)

    def _with_notes(self, notes: list[Part], place: _Place) -> _Place:
        if place.ticked:
            self.remarks |= {note.start: _UNDER_DONE for note in notes if note.role in GUIDANCE}
            return place.noting(notes)  # They tell apart the ids of tasks that share a title.
        kept = []
        for note in notes:
            boxed = note.kind in ("text", "table") and "[ ]" in re.sub(
                "`.*?`", "", self._text(note)
            )
            if note.is_table_of_tasks or (boxed and note.kind == "table"):
                raise BadInput(f"line {note.start + 1}: a table gives no tasks. {_HOW_TO_LIST}")
            if boxed:
                self.remarks[note.start] = "this box is in a quote or in other text, not a task."
            else:
                kept.append(note)
        self.unused |= {note.start: note for note in kept}
        return place.noting(kept)

    def _check_items_are_peers(self, parts: list[Part]) -> None:
        for above, item in pairwise(parts):
            if above.kind == item.kind == "item":
                switches = item.numbered != above.numbered and self.layout is not Layout.CHECKBOXES
                right_aligned = item.numbered and item.level < above.level
                if (switches or item.level > above.level) and not right_aligned:
                    raise BadInput(
                        f"line {item.start + 1}: is `{one_line(item.title)}` a task, or part of "
                        "the item above? If a task, line it up and mark it like that one. If a "
                        "part, indent it by four spaces."
                    )

    def _task(self, part: Part, place: _Place) -> Iterator[Entry]:
        shown = [n for n in range(part.body, part.end) if n not in self.hidden]
        prose = {n: self.lines[n] for n in shown if n not in self.code}
        status, words = self._status(part, prose, place)
        if status is Status.LATER:
            return
        title, fields = split_title(words)
        if status is Status.OPEN:
            check_fields(words, prose)
            if stray := BRACKETED.search(title):
                self.remarks[part.start] = (
                    f"`{one_line(stray[0], 60)}` does not end the title, so it is only text."
                )
        settings = {n: field for n, line in prose.items() if (field := field_in(line))}
        brief = self._brief(part, title, [self.lines[n] for n in shown if n not in settings], place)
        fields = {"brief": brief} | fields | dict(settings.values())
        yield Entry(part.start + 1, status is not Status.OPEN, fields)

    def _status(self, part: Part, prose: dict[int, str], place: _Place) -> tuple[Status, str]:
        status, words = status_of(part.title)
        if place.ticked:
            return Status.TICKED, words
        if status is Status.OPEN and (
            said := next(filter(None, map(_STATUS_LINE.match, prose.values())), None)
        ):
            status = titles.status_named(said[1]) or status
        match status:
            case Status.UNCLEAR:
                raise BadInput(
                    f"line {part.start + 1}: is `{one_line(words)}` a task that is still to do? If "
                    "so, give it a `[ ]`, and no mark that says otherwise. If not, give it `[x]`."
                )
            case Status.DONE:
                self._remark(part, place, "is marked as done")
            case Status.LATER:
                self._remark(part, place, "is put off")
            case Status.TICKED:
                self._remark_on_open_boxes(part)
            case Status.OPEN:
                return status, words
        if part.kind == "item" and (loose := [n for n, line in prose.items() if line[:1].strip()]):
            self.remarks[loose[0]] = "this is left out with the item above it."
        return status, words

    def _brief(self, part: Part, title: str, lines: list[str], place: _Place) -> str:
        body = _dedented(lines).removesuffix("---").rstrip()
        gap = "\n" if part.kind == "item" and lines and lines[0] else "\n\n"
        own = f"{title}{gap}{body}".strip()
        listed = [f"Listed under: {' > '.join(place.titles)}"] if place.titles else []
        notes = (*place.notes, *place.general) if own else ()
        for note in notes:
            self.unused.pop(note.start, None)
        brief = "\n\n".join([own, *listed, *map(self._text, notes)]) if own else ""
        self.size += len(brief)
        if self.size > MAX_SETTINGS_BYTES:  # A note is repeated in each of its tasks.
            raise BadInput(
                f"line {part.start + 1}: the briefs so far are over the limit of "
                f"{MAX_SETTINGS_BYTES:,} bytes."
            )
        return brief

    def _text(self, part: Part) -> str:
        return _dedented(
            [self.lines[n] for n in range(part.start, part.end) if n not in self.hidden]
        )

    def _remark(self, part: Part, place: _Place, why: str) -> None:
        if not place.ticked and (part.parts or part.role is not Role.GROUP):
            self.remarks[part.start] = f"`{one_line(part.title, 60)}` {why}, so it is not a task."

    def _remark_on_open_boxes(self, part: Part) -> None:
        if any(inner.kind == "item" and has_open_box(inner.title) for inner in part.walk()):
            self.remarks[part.start] = "this is ticked off, so its open boxes are left out too."


def _heads(part: Part) -> bool:
    return part.kind in ("section", "label") or (part.kind == "item" and bool(part.of("item")))


def _holds_work(part: Part) -> bool:
    return any(is_marked(p) or (p.kind == "item" and has_open_box(p.title)) for p in part.walk())


def _is_loose(part: Part, group: Part, place: _Place) -> bool:
    """Whether it is an item that nothing calls a task, in a file whose tasks are headings."""
    if part.kind != "item" or place.ticked:
        return False
    if group.kind == "label":
        return not titles.introduces_a_list(group.title)
    return group.role is not Role.GROUP or bool(layouts.subheadings(group))


def _status_of_group(part: Part) -> Status:
    return status_of(part.title)[0] if part.role is Role.UNKNOWN else Status.OPEN


def _dedented(lines: list[str]) -> str:
    return textwrap.dedent("\n".join(lines)).strip("\n")
