"""Stored folds, which spare a reader the whole history. They are a cache and nothing more."""

import hashlib
from functools import cache
from pathlib import Path

import zstandard
from sqlalchemy import Connection, delete, insert, select

from nightcrew import core
from nightcrew.core.state import Run
from nightcrew.journal.schema import states


@cache
def _fold_version() -> bytes:
    """Changes with the code of `core`, so that no one has to remember to change it."""
    sources = sorted(Path(core.__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).digest()


def _checksum(run: str, body: bytes) -> str:
    return hashlib.sha256(_fold_version() + run.encode() + body).hexdigest()


def load_state(connection: Connection, run: str) -> Run | None:
    """The stored fold, unless it is damaged or other code made it."""
    row = connection.execute(select(states).where(states.c.run == run)).first()
    if row is None or not isinstance(row.body, bytes) or row.checksum != _checksum(run, row.body):
        return None
    return Run.model_validate_json(zstandard.decompress(row.body))


def save_state(connection: Connection, run: Run) -> None:
    body = zstandard.compress(run.model_dump_json().encode())
    connection.execute(delete(states).where(states.c.run == run.id))
    row = {"run": run.id, "checksum": _checksum(run.id, body), "body": body}
    connection.execute(insert(states), row)


def is_due(run: Run) -> bool:
    """A larger state is stored less often, so the cost for each event stays level."""
    return run.finished or run.seq % (250 + 25 * len(run.tasks)) == 0
