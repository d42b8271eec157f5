"""What the journal needs of SQLite, the store of a single host."""

import logging
import sqlite3
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from sqlalchemy import URL, Connection, Engine, create_engine, event, inspect, text
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.exc import DatabaseError

from nightcrew.core.errors import BadInput, JournalAway, UnreadableJournal
from nightcrew.host.files import keep_private, locked

_LOCK_WAIT = 60
_QUIET_WAIT = 5
_log = logging.getLogger(__name__)
_PAGES_AT_ONCE = 2_000


def open_engine(path: Path, migrate: Callable[[Connection], None]) -> Engine:
    url = URL.create("sqlite", database=str(path))
    engine = create_engine(url, connect_args={"timeout": _LOCK_WAIT}, max_overflow=-1)
    event.listen(engine, "connect", _configure)
    event.listen(engine, "handle_error", partial(_translate_error, path))
    try:
        # SQLite does not wait for another process when it turns a new file to WAL mode.
        with locked(path.with_suffix(".lock")):
            if not path.exists():
                path.touch(mode=0o600)
            for suffix in ("", "-wal", "-shm"):
                keep_private(path.with_name(path.name + suffix))
            with engine.connect() as connection:
                if not inspect(connection).has_table("alembic_version"):
                    # Pruning can then shrink the file. VACUUM makes the setting take effect.
                    connection.exec_driver_sql("PRAGMA auto_vacuum=INCREMENTAL")
                    connection.exec_driver_sql("VACUUM")
                migrate(connection)
    except DatabaseError as error:
        raise UnreadableJournal(f"Cannot open the journal {path}: {error.orig}.") from None
    return engine


def begin_writing(connection: Connection, wait: bool = True) -> None:
    try:
        with _waiting_at_most(connection, _QUIET_WAIT if wait else 0):
            connection.exec_driver_sql("BEGIN IMMEDIATE")
    except JournalAway:
        if not wait:
            raise
        _log.warning("Waiting for the journal, whose write lock another process holds.")
        connection.exec_driver_sql("BEGIN IMMEDIATE")


def now(connection: Connection) -> float:
    return time.time()


def copy_to(connection: Connection, file: Path) -> None:
    """The file gets its name only once it is whole and on disk."""
    driver = _driver(connection)
    if file.exists():
        raise BadInput(f"{file} exists. Name a new file.")
    try:
        with tempfile.TemporaryDirectory(dir=file.parent, prefix=".nightcrew-") as folder:
            (copy := Path(folder, "copy")).touch(mode=0o600)
            with closing(sqlite3.connect(copy)) as target:
                driver.backup(target)
            copy.rename(file)
    except (OSError, sqlite3.Error) as error:
        raise BadInput(f"Cannot write {file}: {getattr(error, 'strerror', error)}.") from None


def give_back_space(connection: Connection) -> None:
    """Shrink the files, a little at a time so that no writer waits long."""
    driver = _driver(connection)
    while connection.scalar(text("PRAGMA freelist_count")):
        driver.executescript(f"PRAGMA incremental_vacuum({_PAGES_AT_ONCE})")  # `execute` frees one.
    # This holds up writers while it waits for readers. If it gives up, a later write does it.
    with _waiting_at_most(connection, 2):
        driver.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()


@contextmanager
def _waiting_at_most(connection: Connection, seconds: int) -> Iterator[None]:
    driver = _driver(connection)
    driver.execute(f"PRAGMA busy_timeout={seconds * 1000}").close()
    try:
        yield
    finally:
        if not connection.invalidated:  # SQLAlchemy closes it on Ctrl-C.
            driver.execute(f"PRAGMA busy_timeout={_LOCK_WAIT * 1000}").close()


def _driver(connection: Connection) -> sqlite3.Connection:
    driver = connection.connection.driver_connection
    assert isinstance(driver, sqlite3.Connection)
    return driver


def _configure(connection: sqlite3.Connection, _: object) -> None:
    connection.isolation_level = None
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=FULL")  # NORMAL would skip the fsync at each commit.
    connection.execute("PRAGMA fullfsync=ON")  # On macOS, fsync stops at the drive's cache.
    connection.execute("PRAGMA secure_delete=FAST")  # What is pruned must not linger in a page.
    connection.execute(f"PRAGMA journal_size_limit={8 * 2**20}")


def _translate_error(path: Path, context: ExceptionContext) -> None:
    error = context.original_exception
    name = getattr(error, "sqlite_errorname", "")
    if name.startswith("SQLITE_BUSY"):
        raise JournalAway(
            f"Another process holds the write lock of the journal {path}, such as a `sqlite3` "
            "shell or a command that was suspended. Nothing was recorded. End it, and try again."
        )
    if name.startswith("SQLITE_CORRUPT"):
        raise UnreadableJournal(
            f"The journal {path} is damaged: {error}. Restore it from a backup, or move it aside "
            "to start afresh. Branches that were delivered do not depend on it."
        )
