"""The journal's tables. A change here comes with a migration and a new `REVISION`."""

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Double,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

REVISION = "2"
metadata = MetaData()

# The record itself.

events = Table(
    "events",
    metadata,
    Column("run", Text, primary_key=True),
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
)

# Derived from the events, to answer questions quickly or across runs.

runs = Table(
    "runs",
    metadata,
    Column("id", Text, primary_key=True),
    Column("started", Double, nullable=False, index=True),
    Column("finished", Boolean, nullable=False, index=True),
    Column("origin", Text, index=True),
    Column("expires", Double, index=True),
    Column("pruned", Double),
)
states = Table(
    "states",
    metadata,
    Column("run", Text, primary_key=True),
    Column("checksum", Text, nullable=False),
    Column("body", LargeBinary, nullable=False),
)
requests = Table(
    "requests",
    metadata,
    Column("id", Text, primary_key=True),
    Column("run", Text, nullable=False),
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
    Column("run", Text, primary_key=True),
    Column("task", Text, primary_key=True),
    Column("attempt", Integer, primary_key=True),
    Column("role", Text, nullable=False),
    Column("endpoint", Text, nullable=False),
    Column("circuit", Text, nullable=False),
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
    Column("circuit", Text, primary_key=True),
    Column("state", Text, nullable=False),
)
