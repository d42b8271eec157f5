"""The versions of the prompts that runs have pinned."""

import json
from contextlib import suppress
from datetime import UTC, datetime

from sqlalchemy import select

from nightcrew.core.errors import BadInput, Pruned
from nightcrew.core.state.events import RunReconfigured, RunStarted, decode_event
from nightcrew.core.state.pins import Pins, prompt_version
from nightcrew.core.text import count, listed, one_line, suggest
from nightcrew.core.values import BlobId, Value
from nightcrew.journal.blobs import blob_id
from nightcrew.journal.db.schema import events
from nightcrew.journal.store import Journal
from nightcrew.prompts import shipped_files, shipped_prompts
from nightcrew.views.document import Table


class PromptsView(Value):
    version: str
    shipped: bool
    """Whether it is the set that this installation ships."""
    changed: tuple[str, ...] | None
    """The files in which it differs from that. None once it is pruned."""
    folder: str | None
    last_used: datetime | None
    runs: tuple[str, ...]


def prompt_versions(journal: Journal) -> list[PromptsView]:
    """The most recently used first."""
    ours, views = shipped_files(), []
    for id, uses in _uses(journal).items():
        changed = None
        with suppress(Pruned):
            changed = tuple(n for n, text in _files(journal, id).items() if text != ours.get(n))
        views.append(
            PromptsView(
                version=prompt_version(id),
                shipped=id == _shipped_id(),
                changed=changed,
                folder=uses[0][2].settings.prompts if uses else None,
                last_used=datetime.fromtimestamp(int(uses[0][1]), UTC) if uses else None,
                runs=tuple(dict.fromkeys(run for run, _, _ in uses)),
            )
        )
    return views


def files_of_version(journal: Journal, version: str) -> dict[str, str]:
    known = {prompt_version(id): id for id in _uses(journal)}
    if version not in known:
        raise BadInput(f"No run has the prompts `{one_line(version)}`. {suggest(version, known)}")
    return _files(journal, known[version])


def versions_table(views: list[PromptsView]) -> Table:
    def row(view: PromptsView) -> list[str]:
        changed = "(pruned)" if view.changed is None else listed(view.changed, 4)
        return [
            view.version,
            f"{view.last_used.astimezone():%Y-%m-%d %H:%M}" if view.last_used else "never",
            count(len(view.runs), "run") + (f", last {view.runs[0]}" if view.runs else ""),
            "(these are the shipped ones)" if view.shipped else changed,
        ]

    return Table(["Version", "Last used", "By", "Differs from shipped in"], list(map(row, views)))


def _shipped_id() -> BlobId:
    return blob_id(shipped_prompts().encode())


def _files(journal: Journal, id: BlobId) -> dict[str, str]:
    return shipped_files() if id == _shipped_id() else dict(json.loads(journal.blob(id)))


def _uses(journal: Journal) -> dict[BlobId, list[tuple[str, float, Pins]]]:
    pinning = events.c.kind.in_([RunStarted.kind, RunReconfigured.kind])
    newest = select(events).where(pinning).order_by(events.c.t.desc())
    uses: dict[BlobId, list[tuple[str, float, Pins]]] = {}
    for run, _, t, kind, v, body in journal.ask(
        lambda connection: connection.execute(newest).all()
    ):
        event = decode_event(kind, v, body)
        assert isinstance(event, RunStarted | RunReconfigured)
        uses.setdefault(event.pins.prompts, []).append((run, t, event.pins))
    uses.setdefault(_shipped_id(), [])
    return uses
