"""The tasks of a Markdown file: its checkboxes, or else its headings and plain items.

Each block ends up in one of four ways: in a task, as a note in the briefs of the tasks around it,
ticked off, or named in a warning. A file that can be read in two ways is refused.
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
from nightcrew.intake.backlog.markdown.outline import Part, outline, under_labels
from nightcrew.intake.backlog.markdown.titles import (
    LIST_LABEL,
    LIST_WORD,
    SOUNDS_CLOSED,
    Status,
    box_of,
    has_open_box,
    status_named,
    status_of,
)
from nightcrew.intake.documents import Document

_MAX_WARNINGS = 10
_STATUS_LINE = re.compile(r"(?i)\W*status\W*:(.*)")
_HOW_TO_LIST = "Start each task on a line of its own, with `- [ ]`, or make it a heading: `## [ ]`."
_GUIDANCE = ("rules", "out-of-scope")
_OF_A_TASK = ("criteria", "detail", "notes")


@dataclass(frozen=True)
class Entry:
    line: int
    ticked: bool
    fields: Document


@dataclass(frozen=True)
class _Context:
    """What the headings, labels and text around a task say of it."""

    titles: tuple[str, ...] = ()
    notes: tuple[Part, ...] = ()
    """The nearest first."""
    ticked: bool = False

    def within(self, part: Part) -> "_Context":
        done = part.role == "done" or status_of(part.title)[0] in ("ticked", "done")
        title = part.title.strip("*_:") if part.kind == "label" else part.title.rstrip(":")
        shown = () if part.role == "group" or _opens_a_list(part) else (title,)
        return _Context((*self.titles, *shown), self.notes, self.ticked or done)


def read_markdown(text: str) -> tuple[list[Entry], list[str]]:
    """The tasks, and a warning for each thing that is in none of them and is not ticked off."""
    reader = _Reader(*outline(text))
    entries = reader.entries()
    warnings = [f"line {line + 1}: {said}" for line, said in sorted(reader.warnings.items())]
    if (more := len(warnings) - _MAX_WARNINGS) > 0:
        warnings[_MAX_WARNINGS:] = [f"{more:,} more lines are not tasks either."]
    return entries, warnings


class _Reader:
    def __init__(self, whole: Part, lines: list[str]) -> None:
        self.whole, self.lines = whole, lines
        self.code, self.hidden = whole.lines_of("code"), whole.lines_of("comment")
        self.explicit = any(map(_is_explicit_task, whole.walk()))
        """Whether a heading is marked as a task, so that the tasks are headings."""
        self.has_boxes = not self.explicit and any(map(_holds_a_box, _items_but_criteria(whole)))
        """Whether the tasks are checkboxes. With neither, they are headings or plain items."""
        self.warnings: dict[int, str] = {}
        self.unused: dict[int, Part] = {}
        """The notes that no brief has taken yet, by their first line."""
        self.size = 0

    def entries(self) -> list[Entry]:
        top, context = self.whole, _Context()
        sections = top.of("section")
        alone = len(sections) == 1 and not top.of("item")
        if alone and sections[0].role not in _GUIDANCE and not context.within(sections[0]).ticked:
            context = self._with_notes(top.of("label", "text", "table", "code"), context)
            top = sections[0]  # It is the file's title.
        if _is_explicit_task(top) or _reads_as_a_task(top):
            return list(self._task(top, context))
        self._check_title(top)
        entries = list(self._group(top, context))
        for line, note in sorted(self.unused.items()):
            # A backlog that has been emptied keeps its title and its sentences.
            if not entries and not (LIST_WORD.search(top.title) and self._text(note)[-1] == "."):
                raise BadInput(f"line {line + 1}: this is text, not a task. {_HOW_TO_LIST}")
            self.warnings[line] = f"this text has no task to go with. {_HOW_TO_LIST}"
        return entries

    def _check_title(self, top: Part) -> None:
        """Refuses a title that may be the one task, and sections whose boxes may be steps."""
        sections = [s for s in top.of("section") if s.role in (None, "group")]
        if self.has_boxes:
            boxed = list(filter(_holds_a_box, sections))
            clear = top.of("item") or any(map(_names_a_list, boxed))
            if boxed and len(sections) > 2 * len(boxed) and not clear:
                raise _ambiguous(boxed[0])
        elif top.title and not self.explicit and not _names_a_list(top):
            detailed = any(part.role == "detail" for part in top.of("section"))
            if detailed or (top.of("item") and top.of("text", "table", "label")):
                raise _ambiguous(top)
            if top.of("item"):
                self._warn_of_skipped(top, "is taken for the file's title")

    def _group(self, group: Part, context: _Context) -> Iterator[Entry]:
        """Each part of a group is a note, skipped, a group in its turn, or a task."""
        parts = under_labels(group.parts, self.lines) if group.kind == "section" else group.parts
        if group.kind == "item":  # Its first paragraph starts with its title.
            parts = [replace(p, start=max(p.start, group.body)) for p in parts]
        parts = [p for p in parts if p.start < p.end and p.kind not in ("rule", "comment")]
        context = self._with_notes(list(filter(self._is_note, parts)), context)
        members = [part for part in parts if not self._is_note(part)]
        labels = [p for p in parts if p.kind == "label" and p.role in ("group", *_GUIDANCE)]
        if not context.ticked:
            self._check_peers(members)
        elif labels:
            self.warnings[labels[0].start] = "this is under a heading that is done, so it is too."
        for part in members:
            if why := self._why_skipped(part):
                if not context.within(part).ticked:
                    self._warn_of_skipped(part, why)
            elif self._is_group(part):
                self._check_group(part, context)
                yield from self._group(part, context.within(part))
            else:
                yield from self._task(part, context)

    def _is_note(self, part: Part) -> bool:
        """Whether it goes into the briefs of the tasks around it."""
        if part.kind in ("text", "table", "code"):
            return True
        if not _is_header(part) or _is_explicit_task(part):
            return False
        if part.role == "rules" and _holds_open_task(part):
            raise _question(
                part,
                "a list of rules",
                "If so, take their boxes away. If they are tasks, give it another name.",
            )
        bare_label = part.kind == "label" and part.role is None and not part.of("item")
        describes = part.role == "detail" and not _holds_open_task(part)
        return bare_label or describes or part.role in (*_GUIDANCE, "criteria")

    def _why_skipped(self, part: Part) -> str | None:
        if _is_explicit_task(part) or box_of(part.title) or part.role == "done":
            return None
        if _is_header(part) and (part.role == "later" or status_of(part.title)[0] == "later"):
            return "is put off"
        if _is_header(part) and part.role == "notes" and not _holds_open_task(part):
            return "is taken for a note"
        if self.has_boxes and not _holds_a_box(part):
            return "has no checkbox" if part.kind == "item" else "has no checkbox under it"
        return None

    def _is_group(self, part: Part) -> bool:
        if _is_explicit_task(part) or (part.kind == "item" and box_of(part.title)):
            return False
        named = _is_header(part) and part.role in ("group", "done")
        inner = [p for p in part.of("section") if p.role not in _GUIDANCE]
        if named or self.has_boxes or part.kind == "label" or any(map(_is_explicit_task, inner)):
            return True
        described = part.of("text", "table", "label") or any(p.role in _OF_A_TASK for p in inner)
        return bool(inner) and not described

    def _check_group(self, part: Part, context: _Context) -> None:
        if context.within(part).ticked:
            if not context.ticked and part.role != "done":
                self._warn_of_open_boxes(part)
        elif part.role is None and SOUNDS_CLOSED.search(part.title):
            raise _question(
                part, "still to do", "If so, reword it. If not, name it `Done` or `Won't do`."
            )
        elif part.kind == "label" and not self.has_boxes and not _opens_a_list(part):
            raise _ambiguous(part)

    def _check_peers(self, members: list[Part]) -> None:
        """Refuses a group whose tasks are written in different ways, as some may be details."""
        for above, item in pairwise(members):
            if above.kind == item.kind == "item" and not (item.numbered and above.numbered):
                switches = item.numbered != above.numbered and not self.has_boxes
                if switches or item.level > above.level:
                    raise _question(
                        item,
                        "a task, or part of the item above",
                        "If a task, line it up and mark it like that one. If a part, indent it by "
                        "four spaces.",
                    )
        tasks = [p for p in members if not self._why_skipped(p) and not self._is_group(p)]
        headings = [p for p in tasks if p.kind == "section"]
        filled = [p for p in headings if p.parts]
        if filled and not self.explicit and all(p.parts == p.of("item") for p in filled):
            raise _ambiguous(filled[0])
        if headings and tasks[0].kind == "item":
            raise _question(
                tasks[0],
                "a task, like the headings below",
                "If so, make it a heading. If it is for every task, put `Rules:` above it.",
            )

    def _with_notes(self, notes: list[Part], context: _Context) -> _Context:
        kept = []
        for note in notes:
            text = re.sub("`.*?`", "", self._text(note)) if note.kind in ("text", "table") else ""
            if context.ticked:
                kept.append(note)  # It tells apart the ids of tasks that share a title.
            elif note.is_table_of_tasks or (note.kind == "table" and "[ ]" in text):
                raise BadInput(f"line {note.start + 1}: a table gives no tasks. {_HOW_TO_LIST}")
            elif "[ ]" in text:
                self.warnings[note.start] = "this box is in a quote or in other text, not a task."
            else:
                kept.append(self.unused.setdefault(note.start, note))
        return replace(context, notes=(*kept, *context.notes))

    def _task(self, part: Part, context: _Context) -> Iterator[Entry]:
        shown = [n for n in range(part.body, part.end) if n not in self.hidden]
        prose = {n: self.lines[n] for n in shown if n not in self.code}
        status, words = status_of(part.title)
        said = [status_named(m[1]) for m in map(_STATUS_LINE.match, prose.values()) if m]
        if context.ticked:
            status = "ticked"
        elif status == "open" and said:
            status = said[0] or status
        title, fields = split_title(words)
        if status == "open":
            if part.kind == "item" and field_in(part.title):
                raise _question(
                    part, "a task", "If so, give it a `[ ]`. If it is part of one, indent it."
                )
            check_fields(fields, prose)
            if stray := BRACKETED.search(title):
                self.warnings[part.start] = (
                    f"`{one_line(stray[0], 60)}` does not end the title, so it is only text."
                )
        elif not context.ticked:
            self._warn_of_closed(part, status, prose)
        if status != "later":
            settings = {n: field for n, line in prose.items() if (field := field_in(line))}
            brief = self._brief(part, title, [n for n in shown if n not in settings], context)
            fields = {"brief": brief} | fields | dict(settings.values())
            yield Entry(part.start + 1, status != "open", fields)

    def _warn_of_closed(self, part: Part, status: Status, prose: dict[int, str]) -> None:
        if status == "unclear":
            raise _question(
                part,
                "a task that is still to do",
                "If so, give it a `[ ]` and strike none of it out. If not, give it `[x]`.",
            )
        if status == "ticked":
            self._warn_of_open_boxes(part)
        else:
            why = "is put off" if status == "later" else "is marked as done"
            self._warn_of_skipped(part, why)
        if part.kind == "item" and (loose := [n for n, line in prose.items() if line[:1].strip()]):
            self.warnings[loose[0]] = "this is left out with the item above it."

    def _brief(self, part: Part, title: str, numbers: list[int], context: _Context) -> str:
        body = self._joined(numbers).removesuffix("---").rstrip()
        gap = "\n" if part.kind == "item" and numbers and self.lines[numbers[0]] else "\n\n"
        own = f"{title}{gap}{body}".strip()
        listed = [f"Listed under: {' > '.join(context.titles)}"] if context.titles else []
        brief = "\n\n".join([own, *listed, *map(self._text, context.notes)]) if own else ""
        for note in context.notes:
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

    def _warn_of_skipped(self, part: Part, why: str) -> None:
        if part.parts or part.role != "group":
            self.warnings[part.start] = f"`{one_line(part.title, 60)}` {why}, so it is not a task."

    def _warn_of_open_boxes(self, part: Part) -> None:
        if _holds_open_task(part):
            self.warnings[part.start] = "this is ticked off, so its open boxes are left out too."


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


def _is_explicit_task(section: Part) -> bool:
    """Whether a heading has a box or a task's settings, which leaves no doubt."""
    if section.kind != "section" or not section.title:
        return False
    first = section.parts[0].title if section.parts else ""
    return bool(box_of(section.title) or split_title(section.title)[1] or field_in(first))


def _reads_as_a_task(top: Part) -> bool:
    """Whether a file's one heading is a task, as in a bug report, rather than its title."""
    if not top.title or top.role or any(_items_but_criteria(top)):
        return False
    if any(
        _is_explicit_task(p) or p.role not in (*_OF_A_TASK, *_GUIDANCE) for p in top.of("section")
    ):
        return False
    described = any(p.role in ("criteria", "detail") for p in top.of("section", "label"))
    return (described or top.level > 1) and not _names_a_list(top)


def _names_a_list(part: Part) -> bool:
    return part.role == "group" or bool(LIST_WORD.search(part.title))


def _opens_a_list(part: Part) -> bool:
    """Whether it is a label that only says that tasks follow."""
    return part.kind == "label" and bool(part.role == "group" or LIST_LABEL.fullmatch(part.title))


def _is_header(part: Part) -> bool:
    return part.kind in ("section", "label") or (part.kind == "item" and bool(part.of("item")))


def _holds_a_box(part: Part) -> bool:
    return any(p.kind == "item" and box_of(p.title) for p in (part, *part.walk()))


def _holds_open_task(part: Part) -> bool:
    return any(
        _is_explicit_task(p) or (p.kind == "item" and has_open_box(p.title)) for p in part.walk()
    )


def _items_but_criteria(section: Part) -> Iterator[Part]:
    """Its list items, other than acceptance criteria and what is out of scope."""
    role = section.role
    for part in section.parts:
        if part.kind == "section":
            yield from _items_but_criteria(part)
        elif part.kind in ("label", "text"):
            role = part.role
        elif part.kind == "item" and not {role, part.role} & {"criteria", "out-of-scope"}:
            yield part
