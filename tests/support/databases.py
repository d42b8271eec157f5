"""Databases for journals that hosts share, on one Postgres for each test process."""

import atexit
import uuid
from contextlib import ExitStack, contextmanager
from functools import cache

import psycopg

from nightcrew.host.journal_url import JournalUrl
from tests.support.cli import wait_for
from tests.support.postgres import postgres, postgres_programs

PASSWORD = "s3cret-of-the-j0urnal"
_CUT_OFF = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE {}"


@cache
def port():
    stack = ExitStack()
    atexit.register(stack.close)
    found = stack.enter_context(postgres(postgres_programs(), PASSWORD))
    # The server would wait for its clients before it ended.
    stack.callback(admin, _CUT_OFF.format("pid <> pg_backend_pid() AND datname IS NOT NULL"))
    return found


def url_of(database, password=PASSWORD):
    return JournalUrl(f"postgresql://tester:{password}@127.0.0.1:{port()}/{database}")


def execute(url, statement):
    with psycopg.connect(url.secret, autocommit=True, client_encoding="utf8") as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else []


def admin(statement):
    return execute(url_of("postgres"), statement)


def new_database(options=""):
    admin(f"CREATE DATABASE {(name := f'j{uuid.uuid4().hex}')} {options}")
    return url_of(name)


def _name(url):
    return url.secret.rpartition("/")[2]


def cut_connections(url):
    cut = admin(f"SELECT pid FROM pg_stat_activity WHERE datname = '{_name(url)}'")
    wait_for(lambda: not admin(_CUT_OFF.format(f"pid = ANY(ARRAY{[p for (p,) in cut]}::int[])")))


@contextmanager
def outage(url):
    admin(f"ALTER DATABASE {_name(url)} ALLOW_CONNECTIONS false")
    try:
        cut_connections(url)
        yield
    finally:
        admin(f"ALTER DATABASE {_name(url)} ALLOW_CONNECTIONS true")
