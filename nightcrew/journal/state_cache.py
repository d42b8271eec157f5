"""A cache of each run's folded state, so that a reader need not apply its whole history."""

import hashlib
from pathlib import Path

import zstandard
from sqlalchemy import Connection, LargeBinary, cast, delete, insert, select

from nightcrew import core
from nightcrew.core.state.run import Run
from nightcrew.journal.db.schema import states

_SOURCES = sorted(Path(core.__file__).parent.rglob("*.py"))
_FOLD_VERSION = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).digest()
"""Changes with the code of `core`, so that no one has to remember to change it.

It is read on import: later, an upgrade may have put other code there than this process runs.
"""


def _checksum(run: str, body: bytes) -> str:
    return hashlib.sha256(_FOLD_VERSION + run.encode() + body).hexdigest()


def load_state(connection: Connection, run: str) -> Run | None:
    """The stored fold, unless it is damaged or other code made it."""
    # As bytes, because the driver raises on damaged text.
    columns = (cast(column, LargeBinary) for column in (states.c.checksum, states.c.body))
    row = connection.execute(select(*columns).where(states.c.run == run)).first()
    if row is None or row.checksum != _checksum(run, row.body).encode():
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
