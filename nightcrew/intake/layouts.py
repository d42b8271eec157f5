"""Whether the tasks of a Markdown file are its checkboxes, its headings or its plain items."""

from collections.abc import Iterator
from enum import Enum, auto

from nightcrew.core.errors import BadInput
from nightcrew.core.text import one_line
from nightcrew.intake.outlines import Part
from nightcrew.intake.task_fields import field_in, split_title
from nightcrew.intake.titles import Role, has_box, is_part_of_a_task, mentions_a_list

GUIDANCE = (Role.RULES, Role.OUT_OF_SCOPE)
_NO_WORK = (*GUIDANCE, Role.DONE, Role.LATER, Role.NOTES)
_ABOUT_A_TASK = (Role.CRITERIA, Role.OUT_OF_SCOPE)


class Layout(Enum):
    CHECKBOXES = auto()
    ONE_TASK = auto()
    HEADINGS = auto()
    MARKED_HEADINGS = auto()
    ITEMS = auto()


def below_the_title(whole: Part) -> Part:
    """The file's title names no task and no group."""
    sections = whole.of("section")
    alone = len(sections) == 1 and not whole.of("item")
    return sections[0] if alone and sections[0].role not in (Role.DONE, *GUIDANCE) else whole


def layout_of(whole: Part, lines: list[str]) -> Layout:
    top = below_the_title(whole)
    marked = any(map(is_marked, whole.walk()))
    if not marked and any(map(holds_a_box, _items_but_criteria(whole))):
        _check_boxes_are_not_steps(top)
        return Layout.CHECKBOXES
    if is_marked(top) or (top.title and _title_is_a_task(top, lines)):
        return Layout.ONE_TASK
    if marked:
        return Layout.MARKED_HEADINGS
    if not _is_one_list(top):
        return Layout.HEADINGS
    prose = [p for p in top.of("text", "table", "label") if p.role in (Role.UNKNOWN, Role.DETAIL)]
    if top.title and prose and top.of("item") and not mentions_a_list(top.title):
        raise ambiguous(top)
    return Layout.ITEMS


def is_marked(section: Part) -> bool:
    """Whether a heading has a box or a task's settings, which leaves no doubt."""
    if section.kind != "section" or not section.title:
        return False
    opening = section.parts[0].title if section.parts else ""
    return bool(has_box(section.title) or split_title(section.title)[1] or field_in(opening))


def is_group(section: Part) -> bool:
    """Whether the tasks are under this heading, rather than the heading being one."""
    inner = subheadings(section)
    if is_marked(section):
        return False
    if section.role in (Role.GROUP, Role.DONE) or any(map(is_marked, inner)):
        return True
    if section.role in _NO_WORK or section.of("text", "table", "label"):
        return False
    return bool(inner) and not any(is_part_of_a_task(part.title) for part in inner)


def holds_a_box(part: Part) -> bool:
    return any(p.kind == "item" and has_box(p.title) for p in (part, *part.walk()))


def ambiguous(part: Part) -> BadInput:
    how = "put `[ ]` before its title" if part.kind == "section" else "start it with `## [ ]`"
    return BadInput(
        f"line {part.start + 1}: is `{one_line(part.title)}` one task, or is each item under it "
        f"one? If it is a task, {how}. If the items are, give each a `[ ]` and put them under a "
        "heading such as `Tasks`."
    )


def subheadings(section: Part) -> list[Part]:
    return [part for part in section.of("section") if part.role not in GUIDANCE]


def _title_is_a_task(top: Part, lines: list[str]) -> bool:
    """As in a bug report: a title, prose, and perhaps its steps or criteria."""
    inner = subheadings(top)
    names_a_list = mentions_a_list(top.title) and len(top.title.split()) <= 3
    if names_a_list or top.role is not Role.UNKNOWN or _is_a_list_without_bullets(top, lines):
        return False
    if any(is_marked(part) or not is_part_of_a_task(part.title) for part in inner):
        return False
    own = [part for part in top.parts if part.role not in GUIDANCE]
    return not any(_items_but_criteria(Part("section", 0, 0, parts=own)))


def _is_a_list_without_bullets(top: Part, lines: list[str]) -> bool:
    body = [line for line in lines[top.body : top.end] if line]
    phrases = len(body) > 1 and all(line[0].isupper() and line[-1] not in ".!?:" for line in body)
    only_tables = bool(top.parts) and top.parts == top.of("table")
    return phrases or only_tables or any(part.is_table_of_tasks for part in top.parts)


def _is_one_list(top: Part) -> bool:
    """Bullets under headings such as "Bugs" are tasks. Under others they may be details."""
    sections = [s for s in top.of("section") if s.role not in _NO_WORK]
    bare = [s for s in sections if s.parts and s.parts == s.of("item")]
    if len(bare) < sum(bool(s.parts) for s in sections):
        return False
    if unclear := [section for section in bare if section.role in (Role.UNKNOWN, Role.DETAIL)]:
        raise ambiguous(unclear[0])
    return bool(bare) or not sections


def _check_boxes_are_not_steps(top: Part) -> None:
    """Where most sections get by without boxes, the sections may well be the tasks."""
    sections = [s for s in top.of("section") if s.role not in _NO_WORK]
    boxed = [section for section in sections if holds_a_box(section)]
    clear = top.of("item") or any(s.role is Role.GROUP or mentions_a_list(s.title) for s in boxed)
    if boxed and len(sections) > 2 * len(boxed) and not clear:
        raise ambiguous(boxed[0])


def _items_but_criteria(section: Part) -> Iterator[Part]:
    """Its list items, other than acceptance criteria and what is out of scope."""
    role = section.role
    for part in section.parts:
        if part.kind == "section":
            yield from _items_but_criteria(part)
        elif part.kind in ("label", "text"):
            role = part.role
        elif part.kind == "item" and {role, part.role}.isdisjoint(_ABOUT_A_TASK):
            yield part
