"""Within a section, which list a label heads, and which item a loose paragraph belongs to."""

from dataclasses import replace

from nightcrew.core.errors import BadInput
from nightcrew.core.text import one_line
from nightcrew.intake.outlines import Part
from nightcrew.intake.task_fields import field_in
from nightcrew.intake.titles import Role, has_box, has_open_box

_MAY_HEAD_TASKS = (Role.UNKNOWN, Role.GROUP, Role.DETAIL)


def arranged(parts: list[Part], lines: list[str]) -> list[Part]:
    """Each label with its list inside it, and each item with the text that continues it."""
    outer = _under_labels(parts, lines)
    labels = [part for part in outer if part.kind == "label"]
    described = any(label.parts and label.parts[-1].kind == "text" for label in labels[:-1])
    flat: list[Part] = []
    for part in outer:
        if part.kind != "label":
            flat.append(part)
            continue
        # Text after such a list is about the whole section, and so goes beside the label.
        ends = part.role not in _MAY_HEAD_TASKS or (part is labels[-1] and not described)
        inner, after = _continued(part.parts, lines, ends), list[Part]()
        while ends and inner and inner[-1].kind != "item":
            after.insert(0, inner.pop())
        flat += [replace(part, parts=inner, end=inner[-1].end if inner else part.end), *after]
    return _continued(flat, lines, ends=False)


def _under_labels(parts: list[Part], lines: list[str]) -> list[Part]:
    outer: list[Part] = []
    label: Part | None = None
    for part in parts:
        if part.kind in ("label", "rule", "section") or (label and _leaves(label, part, lines)):
            label = None
        if label:
            label.parts.append(part)
        elif part.kind == "label":
            outer.append(label := replace(part, parts=[]))
        else:
            outer.append(part)
    return outer


def _leaves(label: Part, item: Part, lines: list[str]) -> bool:
    """A label has no end mark, so tasks that follow its list could be swallowed by it."""
    if item.kind != "item" or label.role in _MAY_HEAD_TASKS or not label.parts:
        return False
    if has_box(item.title) and not has_open_box(item.title):
        return False
    first, before = label.parts[0], label.parts[-1]
    if before.kind in ("item", "comment"):
        alike = (item.numbered, has_box(item.title)) == (first.numbered, has_box(first.title))
        if lines[item.start - 1] or (alike and not lines[before.start - 1]):
            return False
    if has_open_box(item.title) and first.kind == "item" and not has_open_box(first.title):
        return True
    raise BadInput(
        f"line {item.start + 1}: is this item still under `{one_line(label.title, 60)}`? If so, "
        "close the gap above it. If it is a task, put `Tasks:` on the line above."
    )


def _continued(parts: list[Part], lines: list[str], ends: bool) -> list[Part]:
    """Unindented text is part of the item above it, unless it closes a list of bare items."""
    items = [number for number, part in enumerate(parts) if part.kind == "item"]
    is_list = len(items) > (0 if ends else 1)
    bare = is_list and not any(part.kind == "text" for part in parts[items[0] : items[-1]])
    closing = items[-1] + 1 if bare else len(parts)
    joined: list[Part] = []
    for number, (part, following) in enumerate(zip(parts, [*parts[1:], None], strict=False)):
        owner = joined[-1] if joined else None
        if owner and owner.kind == "label" and owner.role in _MAY_HEAD_TASKS and _describes(part):
            owner.end = part.end
            owner = owner.parts[-1] if owner.parts else None
        if part.kind == "text" and number >= closing and not lines[part.start - 1]:
            continues = bool(field_in(part.title) or (following and following.kind == "code"))
        else:
            continues = part.kind in ("text", "table", "code", "comment") or _describes(part)
        if owner and owner.kind == "item" and continues and not part.is_table_of_tasks:
            owner.end = part.end
        else:
            joined.append(replace(part))
    return joined


def _describes(label: Part) -> bool:
    """Such as "Acceptance criteria:" and its list."""
    if label.kind != "label":
        return False
    boxed = any(has_box(item.title) for item in label.of("item"))
    return label.role is Role.CRITERIA or (label.role is Role.DETAIL and not boxed)
