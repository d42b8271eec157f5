"""The runs that are owed a wake: a command has changed them, and their workflow has yet to look.

An entry is written no later than the change, and is cleared in the transaction of the look. So it
does not matter where the command dies, or whether Temporal takes its signal. It is a row of
`places`: a piece of the run's work, placed with those who are to do it.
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
_OWED = select(places.c.run, places.c.work).where(
    places.c.host == bindparam("by"), _IS_WAKE, _IS_OPEN
)


class Wake(NamedTuple):
    run: str
    work: str
    """Tells it from the run's earlier ones."""


def add(connection: Connection, run: str, workers: str) -> None:
    """`workers` names those whom the command meant, since others may have the journal too."""
    clear(connection, run)
    place(connection, run, f"{_WAKE}{uuid4().hex}", workers)


def pending(connection: Connection, workers: str) -> list[Wake]:
    return [Wake(*row) for row in connection.execute(_OWED, {"by": workers})]


def clear(connection: Connection, run: str) -> None:
    connection.execute(_CLEAR, {"id": run})
