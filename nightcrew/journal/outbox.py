"""The outbox: runs that a command has changed, and whose workflow has yet to read the change.

An entry is written no later than the change, and is cleared in the transaction that plans the run.
So it does not matter where the command dies, or whether Temporal gets its signal. An entry is a row
of `places`, which assigns a piece of a run's work to some workers.
"""

from typing import NamedTuple
from uuid import uuid4

from sqlalchemy import Connection, bindparam, delete, select

from nightcrew.journal.db.schema import places, runs
from nightcrew.journal.task_hosts import place

_WAKE = "wake "  # No task's id has a space.
_IS_WAKE = places.c.work.startswith(_WAKE)
_IS_OPEN = select(runs.c.id).where(runs.c.id == places.c.run).exists()
_CLEAR = delete(places).where(places.c.run == bindparam("id"), _IS_WAKE)
_PENDING = select(places.c.run, places.c.work).where(
    places.c.host == bindparam("by"), _IS_WAKE, _IS_OPEN
)


class Wake(NamedTuple):
    run: str
    work: str
    """Unique, to tell this entry from the run's earlier ones."""


def add(connection: Connection, run: str, workers: str) -> None:
    """`workers` names the workers that the command meant, since others may share the journal."""
    clear(connection, run)
    place(connection, run, f"{_WAKE}{uuid4().hex}", workers)


def pending(connection: Connection, workers: str) -> list[Wake]:
    return [Wake(*row) for row in connection.execute(_PENDING, {"by": workers})]


def clear(connection: Connection, run: str) -> None:
    connection.execute(_CLEAR, {"id": run})
