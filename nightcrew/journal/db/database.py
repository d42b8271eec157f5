"""Opening the journal's database, at today's schema, and the little in which its kinds differ."""

from pathlib import Path
from typing import Protocol

from sqlalchemy import Connection, Engine, inspect, text
from sqlalchemy.exc import OperationalError

from nightcrew.core.errors import JournalAway, UnreadableJournal
from nightcrew.host.journal_url import JournalUrl
from nightcrew.journal.db import postgres, sqlite
from nightcrew.journal.db.schema import REVISION

NOT_NOW = (OperationalError, JournalAway)
"""The journal is busy, full or out of reach."""
_SCRIPTS = Path(__file__).with_name("migrations")
_UNRELEASED = ("1", "2", "3")


class Dialect(Protocol):
    def begin_writing(self, connection: Connection, wait: bool = True) -> None:
        """Take the journal's one write lock before reading, so that what is read stays true."""

    def now(self, connection: Connection) -> float: ...

    def give_back_space(self, connection: Connection) -> None: ...


def dialect(connection: Connection) -> Dialect:
    if connection.dialect.name == "sqlite":
        return sqlite
    return postgres


def open_database(place: Path | JournalUrl) -> Engine:
    if isinstance(place, JournalUrl):
        return postgres.open_engine(place, _migrate)
    return sqlite.open_engine(place, _migrate)


def _revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def _migrate(connection: Connection) -> None:
    found = _revision(connection)
    if found == REVISION:
        return
    if found in _UNRELEASED:
        raise UnreadableJournal(
            f"The journal has format {found}, from a development version before nightcrew 0.1.0. "
            "Open it once with 0.1.0 to convert it, or move it aside to start afresh."
        )
    from alembic import command, config, util

    settings = config.Config(attributes={"connection": connection})
    settings.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
    dialect(connection).begin_writing(connection)
    try:
        command.upgrade(settings, REVISION)
    except util.CommandError:
        raise UnreadableJournal(
            f"The journal has format {_revision(connection)}, and this nightcrew knows formats up "
            f"to {REVISION}. A newer nightcrew wrote it: upgrade this one."
        ) from None
    connection.commit()
