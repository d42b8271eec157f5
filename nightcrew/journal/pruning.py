"""Dropping the bodies of ended runs. Their events stay, and with them the audit and the totals.

Blobs are shared between runs, and one may be stored as its difference from another. So what goes
is all that no unpruned run can reach, whichever run wrote it.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from sqlalchemy import Connection, bindparam, delete, func, insert, select

from nightcrew.core.state.events import RunPruned
from nightcrew.core.state.run import Run
from nightcrew.core.values import BlobId
from nightcrew.journal.blobs import BLOB_ID
from nightcrew.journal.db.database import dialect
from nightcrew.journal.db.schema import blobs, events, runs
from nightcrew.journal.store import Journal


@dataclass(frozen=True)
class Pruning:
    runs: list[str]
    bodies: int
    size: int
    """Their bytes, as stored."""


def ended_before(journal: Journal, moment: float) -> list[str]:
    """The runs that may be pruned, and have had no event since `moment`."""
    old = select(runs.c.id).where(runs.c.finished, runs.c.pruned.is_(None), runs.c.started < moment)
    with journal.read() as connection:
        ids = list(connection.scalars(old.order_by(runs.c.started)))
    return [id for id in ids if (run := journal.run(id)).prunable and run.updated <= moment]


def expired(journal: Journal, now: float) -> list[str]:
    """The runs whose own `retention.bodies` has passed."""
    with journal.read() as connection:
        return list(connection.scalars(select(runs.c.id).where(runs.c.expires <= now)))


def oldest_start(journal: Journal) -> float | None:
    """Of the runs that are not pruned."""
    oldest = select(runs.c.started).where(runs.c.pruned.is_(None)).order_by(runs.c.started).limit(1)
    with journal.read() as connection:
        return min(connection.scalars(oldest), default=None)


def dry_run(journal: Journal, ids: list[str]) -> Pruning:
    with journal.read() as connection:
        sizes = _References(ids).unreferenced(connection) if ids else {}
    return Pruning(ids, len(sizes), sum(sizes.values()))


def prune(
    journal: Journal,
    ids: list[str],
    prepare: Callable[[Run], RunPruned | None] = lambda run: RunPruned(),
) -> Pruning:
    """Runs that `prepare` refuses are left alone, as are those that get an event meanwhile."""
    ready = {
        run.id: (run.seq, pruned)
        for run in map(journal.run, ids)
        if run.prunable and (pruned := prepare(run))
    }
    if not ready:
        return Pruning([], 0, 0)
    references = _References(list(ready))
    with journal.read() as connection:
        references.read_events(connection)  # The long part, done before any writer has to wait.
    with journal.write() as tx:
        going = references.going = [id for id, (seq, _) in ready.items() if tx.run(id).seq == seq]
        sizes = references.unreferenced(tx.connection)
        for id in going:
            tx.append(id, [ready[id][1]])
        _empty(tx.connection, sizes)
    with journal.read() as connection:
        dialect(connection).give_back_space(connection)
    return Pruning(going, len(sizes), sum(sizes.values()))


@dataclass
class _References:
    """The blobs that the events name, of all unpruned runs but those that are going."""

    going: list[str]
    named: set[BlobId] = field(default_factory=set)
    read_to: dict[str, int] = field(default_factory=dict)

    def read_events(self, connection: Connection) -> None:
        staying = set(connection.scalars(select(runs.c.id).where(runs.c.pruned.is_(None))))
        for id in staying - set(self.going):
            new = (events.c.run == id) & (events.c.seq > self.read_to.get(id, 0))
            rows = select(events.c.seq, events.c.body).where(new).order_by(events.c.seq)
            for seq, body in connection.execute(rows):
                self.named.update(BLOB_ID.findall(body))
                self.read_to[id] = seq

    def unreferenced(self, connection: Connection) -> dict[BlobId, int]:
        """The size of each blob that is neither named nor a part of one that is needed."""
        self.read_events(connection)
        size = func.length(blobs.c.data).label("size")
        rows = select(blobs.c.id, blobs.c.base, blobs.c.quotes, size).where(size > 0)
        spare, needed = {row.id: row for row in connection.execute(rows)}, list(self.named)
        while needed:
            if row := spare.pop(needed.pop(), None):
                needed += [row.base, *(row.quotes or "").split()]
        return {id: row.size for id, row in spare.items()}


def _empty(connection: Connection, ids: Iterable[BlobId]) -> None:
    """A row that only shrank would keep its page, so each is deleted and written anew."""
    if rows := [{"id": id} for id in ids]:
        connection.execute(delete(blobs).where(blobs.c.id == bindparam("id")), rows)
        connection.execute(insert(blobs).values(data=b""), rows)
