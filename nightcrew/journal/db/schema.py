"""The journal's tables. A change here comes with a migration and a new `REVISION`."""

from urllib.parse import unquote

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Dialect,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    TypeDecorator,
)

REVISION = "5"
metadata = MetaData()


class _Escaped(TypeDecorator[str]):
    impl = Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("%", "%25").replace("\0", "%00")

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and unquote(value)


_Name = Text().with_variant(_Escaped(), "postgresql")
"""Text that a user chose. It may hold NUL, which Postgres refuses. JSON escapes its own."""

# The record itself.

identity = Table("identity", metadata, Column("id", Text, primary_key=True))
events = Table(
    "events",
    metadata,
    Column("run", _Name, primary_key=True),
    Column("seq", Integer, primary_key=True),
    Column("t", Double, nullable=False),
    Column("kind", Text, nullable=False),
    Column("v", Integer, nullable=False),
    Column("body", Text, nullable=False),
)
blobs = Table(
    "blobs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("base", Text),
    Column("head", BigInteger),
    Column("tail", BigInteger),
    Column("data", LargeBinary, nullable=False),
    Column("quotes", Text),
)

# Schedules. A row of `nights` is a time when one was due, and may have no run.

schedules = Table(
    "schedules",
    metadata,
    Column("name", Text, primary_key=True),
    Column("body", Text, nullable=False),
)
nights = Table(
    "nights",
    metadata,
    Column("schedule", Text, primary_key=True),
    Column("due", Double, primary_key=True),
    Column("run", _Name),
    Column("body", Text, nullable=False),
)

# Derived from the events, to answer questions quickly or across runs.

runs = Table(
    "runs",
    metadata,
    Column("id", _Name, primary_key=True),
    Column("started", Double, nullable=False, index=True),
    Column("finished", Boolean, nullable=False, index=True),
    Column("origin", _Name, index=True),
    Column("expires", Double, index=True),
    Column("pruned", Double),
)
states = Table(
    "states",
    metadata,
    Column("run", _Name, primary_key=True),
    Column("checksum", Text, nullable=False),
    Column("body", LargeBinary, nullable=False),
)
requests = Table(
    "requests",
    metadata,
    Column("id", _Name, primary_key=True),
    Column("run", _Name, nullable=False),
)
days = Table(
    "days",
    metadata,
    Column("day", Text, primary_key=True),
    Column("spend", Text, nullable=False),
)

# What admission shares between runs and workers.

calls = Table(
    "calls",
    metadata,
    Column("run", _Name, primary_key=True),
    Column("task", Text, primary_key=True),
    Column("attempt", Integer, primary_key=True),
    Column("role", Text, nullable=False),
    Column("endpoint", _Name, nullable=False),
    Column("circuit", _Name, nullable=False),
    Column("admitted", Double, nullable=False),
    Column("lease", Double, nullable=False),
    Column("ended", Double),
    Column("tokens", BigInteger, nullable=False),
    Column("usd", Double, nullable=False),
    Index("ix_calls_ended", "ended"),
)
breakers = Table(
    "breakers",
    metadata,
    Column("circuit", _Name, primary_key=True),
    Column("state", Text, nullable=False),
)

# Who is to do what: a task or an effect, or a wake in the outbox.

places = Table(
    "places",
    metadata,
    Column("run", _Name, primary_key=True),
    Column("work", Text, primary_key=True),
    Column("host", Text, nullable=False),
)
