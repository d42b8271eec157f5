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
    if _revision(connection) == REVISION:
        return
    from alembic import command, config, util

    settings = config.Config(attributes={"connection": connection})
    scripts = str(Path(__file__).with_name("migrations"))
    settings.set_main_option("script_location", scripts.replace("%", "%%"))
    dialect(connection).begin_writing(connection)
    try:
        command.upgrade(settings, REVISION)
    except util.CommandError:
        raise UnreadableJournal(
            f"The journal has format {_revision(connection)}, and this nightcrew knows formats up "
            f"to {REVISION}. A newer nightcrew wrote it: upgrade this one."
        ) from None
    connection.commit()
