"""What the journal needs of Postgres, the store that hosts share.

Writers take turns under one advisory lock, as they do under SQLite's own. Nothing is set for
longer than a transaction, and a reader holds no transaction open.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from sqlalchemy import Connection, Engine, create_engine, event
from sqlalchemy.engine import ExceptionContext
from sqlalchemy.engine.default import DefaultExecutionContext
from sqlalchemy.exc import DBAPIError

from nightcrew.core.errors import JournalAway, Unavailable
from nightcrew.core.text import one_line
from nightcrew.host.journal_url import VARIABLE, JournalUrl

_LOCK = 0x6E696768  # Any number that nothing else in the database locks.
_LOCK_WAIT = 60.0
_LONGEST_SILENCE = 10.0
"""Then a writer is taken for frozen, and cut off. The others' leases must outlast it."""
_RECONNECT_WAIT = 30.0
_DEFAULT_OPTIONS = {
    "application_name": "nightcrew",
    "connect_timeout": 10,
    # A server that has vanished would otherwise be waited on for hours.
    "keepalives_idle": 10,
    "keepalives_interval": 5,
    "keepalives_count": 4,
    "tcp_user_timeout": 30_000,
}
_READ_ONLY, _LOCK_TIMEOUT = "25006", "55P03"
_TRANSIENT = ("08", "40", "53", "55", "57", "58")
"""The classes of error that are not the statement's fault: a full disk, a shutdown."""


class ConnectionLost(JournalAway):
    """In the middle of a statement. If that was a commit, it may have gone through."""


def open_engine(url: JournalUrl, migrate: Callable[[Connection], None]) -> Engine:
    server = _Server(url)
    engine = create_engine(
        "postgresql+psycopg://",
        creator=server.connect,
        pool_pre_ping=True,
        max_overflow=-1,
        use_native_hstore=False,
    )
    event.listen(engine, "handle_error", partial(_translate_error, url))
    event.listen(engine, "before_cursor_execute", _choose_format)
    try:
        with engine.connect() as connection:
            _check_encoding(connection, url)
            migrate(connection)
    except DBAPIError as error:
        raise Unavailable(f"Cannot open the journal {url}: {_first_line(error.orig)}") from None
    server.patience = _RECONNECT_WAIT
    return engine


def begin_writing(connection: Connection, wait: bool = True) -> None:
    try:
        connection.exec_driver_sql(
            "BEGIN ISOLATION LEVEL READ COMMITTED;"  # A snapshot would date from before the lock.
            "SET LOCAL synchronous_commit = on;"
            f"SET LOCAL idle_in_transaction_session_timeout = {_LONGEST_SILENCE * 1000:.0f};"
            f"SET LOCAL lock_timeout = {_LOCK_WAIT * 1000 if wait else 1:.0f};"
            f"SELECT pg_advisory_xact_lock({_LOCK})"
        )
    except JournalAway as away:
        if wait and away.code == _LOCK_TIMEOUT:
            _cut_off_frozen_writer(connection)
        raise


def now(connection: Connection) -> float:
    """Hosts' clocks may differ, and a lease must mean the same to all."""
    clock = "SELECT extract(epoch FROM clock_timestamp())"
    return float(connection.exec_driver_sql(clock).scalar_one())


def give_back_space(connection: Connection) -> None:
    connection.exec_driver_sql("VACUUM (SKIP_LOCKED) blobs")


def _cut_off_frozen_writer(connection: Connection) -> None:
    """The server's own timeout misses one that froze halfway through a statement or its answer."""
    connection.rollback()
    with suppress(DBAPIError):  # It is another role's.
        connection.exec_driver_sql(
            "SELECT pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid) "
            f"WHERE locktype = 'advisory' AND objid = {_LOCK} AND granted "
            "AND datname = current_database() AND wait_event_type = 'Client' "
            f"AND state_change < clock_timestamp() - interval '{_LOCK_WAIT / 2} seconds'"
        )


class _Server:
    def __init__(self, url: JournalUrl) -> None:
        written = url.options()
        self._options: dict[str, Any] = {**_DEFAULT_OPTIONS, **written, "client_encoding": "utf8"}
        self._url = url
        self.patience = 0.0
        """A server that has never answered is more likely misnamed than restarting."""

    def connect(self) -> object:
        import psycopg

        deadline = time.monotonic() + self.patience
        while True:
            try:
                # With no prepared statements, the time to send a large value is not silence.
                return psycopg.connect(**self._options, autocommit=True, prepare_threshold=None)
            except psycopg.OperationalError as error:
                if time.monotonic() >= deadline:
                    raise JournalAway(
                        f"Cannot reach the journal {self._url} ({VARIABLE}): {_first_line(error)}"
                    ) from None
            time.sleep(0.25)


def _check_encoding(connection: Connection, url: JournalUrl) -> None:
    encoding = connection.exec_driver_sql("SHOW server_encoding").scalar_one()
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise Unavailable(
            f"The database {url} has the encoding {encoding}, which cannot hold all text. "
            "Make one with `createdb --encoding UTF8 --template template0`."
        )


def _choose_format(
    _: Connection, cursor: Any, sql: str, values: object, run: DefaultExecutionContext, many: bool
) -> None:
    """As text, a blob takes twice its size, and one over 512 MB cannot be read at all."""
    if run.execution_options.get("binary"):
        from psycopg.pq import Format

        cursor.format = Format.BINARY


def _translate_error(url: JournalUrl, context: ExceptionContext) -> JournalAway | None:
    error = context.original_exception
    code = getattr(error, "sqlstate", None) or ""
    if code == _READ_ONLY:  # After a failover, a new connection may find the new primary.
        context.is_disconnect = True
    if context.is_pre_ping or not isinstance(context.sqlalchemy_exception, DBAPIError):
        return None
    if not (context.is_disconnect or code.startswith(_TRANSIENT)):
        return None
    kind = ConnectionLost if context.is_disconnect else JournalAway
    away = kind(f"The journal {url} cannot be used just now: {_first_line(error)}")
    away.code = code
    return away


def _first_line(error: BaseException | None) -> str:
    return one_line(str(error).partition("\n")[0], 300)
