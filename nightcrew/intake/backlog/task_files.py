"""A file of tasks: Markdown, TOML or JSON."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import (
    MAX_BRIEF_CHARACTERS,
    MAX_SETTINGS_BYTES,
    MAX_TASKS,
    TaskSettings,
)
from nightcrew.core.validation import validate
from nightcrew.core.values import Value, digest
from nightcrew.intake.documents import Document, parse, read_text

_MARKDOWN = ("", ".md", ".markdown", ".txt")
_LONGEST_ID = 40
_NOT_WORDS = re.compile(r"^\d+[.)] |\]\([^()\s]*\)|['\u2019]")
"""A heading's number, a link's address, an apostrophe."""


@dataclass(frozen=True)
class Listing:
    tasks: list[TaskSettings]
    ticked: list[str] = field(default_factory=list)
    """The ids of those that are done already."""
    warnings: list[str] = field(default_factory=list)


class _File(Value):
    tasks: tuple[Any, ...] = ()


def read_listing(path: Path) -> Listing:
    if path.suffix.lower() not in (*_MARKDOWN, ".toml", ".json"):
        raise BadInput(f"{path}: a backlog is Markdown (.md), TOML (.toml) or JSON (.json).")
    text = read_text(path)
    if len(text.encode()) > MAX_SETTINGS_BYTES:
        raise BadInput(f"{path} is over the limit of {MAX_SETTINGS_BYTES:,} bytes.")
    return _markdown(text, path) if path.suffix.lower() in _MARKDOWN else _structured(text, path)


def _structured(text: str, path: Path) -> Listing:
    document = parse(text, str(path))
    whole = {"tasks": document} if isinstance(document, list) else document
    entries = validate(_File, whole, str(path)).tasks
    named = named_tasks(entries, str(path))
    return Listing(_checked({f"{path}, task {n}": table for n, table in enumerate(named, 1)}))


def named_tasks(entries: Sequence[object], source: str) -> list[Document]:
    """Each brief or table as a table that has an id."""
    _check_count(len(entries), source)
    tables: list[Document] = []
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, str | dict):
            raise BadInput(f"{source}, task {number}: must be a brief, or a table with a `brief`.")
        tables.append({"brief": entry} if isinstance(entry, str) else entry)
    return _with_ids(tables)


def _markdown(text: str, path: Path) -> Listing:
    from nightcrew.intake.backlog.markdown.tasks import read_markdown

    try:
        entries, warnings = read_markdown(text)
    except BadInput as error:
        raise BadInput(f"{path}, {error}") from None
    _check_count(sum(not entry.ticked for entry in entries), path)
    named = list(zip(entries, _with_ids([entry.fields for entry in entries]), strict=True))
    return Listing(
        _checked({f"{path}, line {entry.line}": task for entry, task in named if not entry.ticked}),
        [task["id"] for entry, task in named if entry.ticked],
        [f"{path}, {warning}" for warning in warnings],
    )


def _check_count(tasks: int, path: Path | str) -> None:
    if tasks > MAX_TASKS:
        raise BadInput(f"{path} has {tasks:,} tasks, which is over the limit of {MAX_TASKS:,}.")


def _with_ids(tables: list[Document]) -> list[Document]:
    """An id is made from the task's own title, so edits elsewhere in the file leave it alone."""
    briefs = [str(table.get("brief", "")).strip() for table in tables]
    ids = [_id_for(brief.partition("\n")[0]) for brief in briefs]
    uses = Counter(id for id, table in zip(ids, tables, strict=True) if "id" not in table)
    return [
        {"id": id if uses[id] == 1 else f"{id}-{_hash(brief)}"} | table
        for id, brief, table in zip(ids, briefs, tables, strict=True)
    ]


def _id_for(title: str) -> str:
    title = _NOT_WORDS.sub("", title[:1_000])
    letters = "".join(
        c for c in unicodedata.normalize("NFKD", title) if not unicodedata.combining(c)
    )
    words = re.findall(r"[^\W_]+", letters.lower())
    id = "-".join(word for word in words if word.isascii())
    if id and id == "-".join(words) and len(id) <= _LONGEST_ID:
        return id
    return f"{f'{id}-'[: _LONGEST_ID - 4].rpartition('-')[0] or 'task'}-{_hash(' '.join(words))}"


def _hash(text: str) -> str:
    return digest(ascii(text.split()), length=4)


def _checked(tables: dict[str, Document]) -> list[TaskSettings]:
    tasks, places = [], dict[str, str]()
    for place, table in tables.items():
        if isinstance(brief := table.get("brief"), str) and len(brief) > MAX_BRIEF_CHARACTERS:
            raise BadInput(
                f"{place}: the brief has {len(brief):,} characters, which is over the limit of "
                f"{MAX_BRIEF_CHARACTERS:,}."
            )
        tasks.append(task := validate(TaskSettings, table, place))
        if (first := places.setdefault(task.id.lower(), place)) != place:
            raise BadInput(
                f"{place}: the id `{task.id}` is a duplicate of that at "
                f"{first.rpartition(', ')[2]}. Take one task out, or give each its own `id`."
            )
    return tasks
