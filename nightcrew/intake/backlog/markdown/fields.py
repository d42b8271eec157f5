"""The fields of a task in Markdown: `id`, `after` and `test`."""

import re

from nightcrew.core.errors import BadInput
from nightcrew.core.text import one_line
from nightcrew.intake.documents import Document

BRACKETED = re.compile(r"\(((?:id|after): [^()]{1,500})\)")
_IN_TITLE = re.compile(f"{BRACKETED.pattern}$")
_FIELD = re.compile(r"(?i)\s*(?:[-*+] +)?[*_]*(id|after|test)[*_]*:(?:[*_]+(?= ))? *(\S.*)")
_NAMES = re.compile(r"`?[\w.-]+`?(?: *, *`?[\w.-]+`?)*")
_CODE = re.compile(r"`([^`]+)`")
_BULLET_WITH_KEY = re.compile(r"\s*[-*+] \W*+\w++[*`]*: ")


def split_title(title: str) -> tuple[str, Document]:
    """Takes the fields off the end of `Title (id: a, after: b, c)`."""
    fields: Document = {}
    for _ in ("id", "after"):  # Each may have parentheses of its own.
        if found := _IN_TITLE.search(title):
            title = title[: found.start()].rstrip()
            pieces = re.split(r"[,;] *(?=\w+: )", found[1])
            fields |= dict(filter(None, map(field_in, pieces)))
    return title, fields


def field_in(line: str) -> tuple[str, object] | None:
    """A key with a capital may be prose, such as "Test: open the page", and must not be run."""
    if not (found := _FIELD.fullmatch(line)):
        return None
    key, value = found[1].lower(), found[2].strip()
    code = _CODE.fullmatch(value)
    if found[1] != key and not (code if key == "test" else _NAMES.fullmatch(value)):
        return None
    if key == "after":
        return key, re.findall(r"[^\s,;`\"'\[\]]+", value)
    return key, code[1] if code else value


def check_fields(in_title: Document, body: dict[int, str]) -> None:
    """Refuses a setting that is given twice, or that may be prose. `body` is by line number."""
    given = set(in_title)
    keyed = [n for n, line in body.items() if _BULLET_WITH_KEY.match(line)]
    lists_data = any(not _FIELD.fullmatch(body[n]) for n in keyed)
    for number, line in body.items():
        if not (field := field_in(line)):
            continue
        key, value = field
        where = f"line {number + 1}"
        if key in given:
            raise BadInput(f"{where}: the task has `{key}` already.")
        if key == "id" and lists_data and _BULLET_WITH_KEY.match(line):
            raise BadInput(
                f"{where}: is `{one_line(str(value))}` the task's id? If so, take its bullet away. "
                "If it is part of the brief, put `id` in backticks."
            )
        if key == "test" and f"`{value}`" not in line:
            raise BadInput(
                f"{where}: is `{one_line(str(value))}` a command? If so, put it in backticks, "
                "alone. If it is part of the brief, write `Test:` with a capital."
            )
        given.add(key)
