"""What only a journal on a server can suffer: a lost connection, a frozen client, a bad URL."""

import random
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from nightcrew.core.errors import BadInput, JournalAway, Problem, Unavailable
from nightcrew.core.limits.network import Host
from nightcrew.core.state import events as e
from nightcrew.host.home import Home
from nightcrew.host.journal_url import JournalUrl
from nightcrew.journal import store
from nightcrew.journal.blobs import Blob
from nightcrew.journal.db import postgres
from nightcrew.journal.ledger import LEASE
from nightcrew.journal.store import Journal
from nightcrew.service.guarded_hosts import guarded_hosts
from tests.support import databases
from tests.support.cli import Cli, wait_for
from tests.support.databases import PASSWORD
from tests.support.simulator import Simulator, replied


@pytest.fixture
def sim():
    with closing((sim := Simulator(databases.new_database())).journal):
        sim.start()
        yield sim


def pause(journal, reason):
    with journal.write() as tx:
        tx.append("night", [e.RunPaused(reason=reason)])


def test_a_writer_that_falls_silent_loses_the_lock_and_its_write(sim, monkeypatch):
    rival = Journal(sim.path)
    monkeypatch.setattr(postgres, "_LONGEST_SILENCE", 0.5)

    with pytest.raises(JournalAway), sim.write() as tx:
        monkeypatch.undo()
        tx.append("night", [e.RunPaused(reason="frozen")])
        pause(rival, "rival")

    assert sim.journal.run("night").paused == sim.reopened().paused == "rival"


def test_so_does_one_that_freezes_while_it_is_being_answered(sim, monkeypatch):
    rival = Journal(sim.path)

    def gets_through():
        with suppress(JournalAway):
            pause(rival, "rival")
            return True

    with pytest.raises(JournalAway), sim.write() as tx:
        wire = tx.connection.connection.driver_connection.pgconn
        wire.send_query(b"SELECT repeat('x', 50000000)")
        monkeypatch.setattr(postgres, "_LOCK_WAIT", 0.3)
        wait_for(gets_through, seconds=25)
        while wire.get_result():
            pass
        tx.append("night", [e.RunPaused(reason="frozen")])

    assert sim.reopened().paused == "rival"


def test_an_outage_is_sat_out_and_costs_no_call_its_lease(sim, monkeypatch):
    monkeypatch.setattr(store, "_OUTAGE", 0.4)
    calling, admitted = sim.prepared("two", names=["calling", "admitted"])
    calling.send(call := calling.begin())
    sim.now += 2 * LEASE

    def write():
        with sim.write() as tx:
            tx.append("night", [e.RunPaused(reason="after")])

    with ThreadPoolExecutor() as pool:
        with databases.outage(sim.path):
            writing = pool.submit(write)
            with pytest.raises(TimeoutError):
                writing.result(0.5)
        writing.result()
    admitted.begin()
    calling.finish(call, replied(call))

    assert sim.reopened().paused == "after"
    assert not calling.events(e.StepFailed)
    assert len(calling.events(e.ModelReplied)) == 1


def test_a_read_that_loses_its_connection_is_made_again(sim):
    cut = threading.Event()

    def question(connection):
        if not cut.is_set():
            cut.set()
            databases.cut_connections(sim.path)
        return connection.exec_driver_sql("SELECT id FROM runs").scalar()

    assert sim.journal.ask(question) == "night"


def test_a_write_is_durable_and_stamped_by_the_server_whatever_the_defaults(sim, monkeypatch):
    lax = JournalUrl(f"{sim.path.secret}?options=-csynchronous_commit%3Doff")
    before = time.time()
    monkeypatch.setattr(time, "time", lambda: 1.0)

    with closing(Journal(lax)) as journal, journal.write() as tx:
        assert tx.connection.exec_driver_sql("SHOW synchronous_commit").scalar() == "on"
        assert before <= tx.now <= journal.now()


@pytest.mark.slow
def test_a_blob_too_large_to_be_sent_as_text_comes_back(sim):
    blob = Blob.of(random.Random(1).randbytes(2**27) * 4 + b"x" * 2**20)
    assert len(blob.data) > 2**29
    with sim.write() as tx:
        tx.put(blob)

    assert len(sim.journal.blob(blob.id)) == 2**29 + 2**20


@pytest.mark.parametrize(
    ("url", "told"),
    [
        ("mysql://tester:{password}@{server}/postgres", "must be a Postgres URL"),
        ("postgresql://tester:a@{password}@{server}/postgres", "write @ as %40"),
        ("postgresql://tester:12/{password}@{server}/postgres", "/ as %2F"),
        ("postgresql://127.0.0.1:{password}/postgres", "must be a Postgres URL"),
        ("postgresql://tester:%zz{password}@{server}/postgres", "% as %25"),
        ("postgresql://tester:{password}@{server}/postgres?tea=1", "libpq's options"),
        ("postgresql://tester:{password}x@{server}/postgres", "password authentication failed"),
        ("postgresql://tester@{server}/absent?password={password}", '"absent" does not exist'),
    ],
)
def test_a_bad_url_is_named_without_its_password(tmp_path, url, told):
    url = url.format(password=PASSWORD, server=f"127.0.0.1:{databases.port()}")

    done = Cli(tmp_path)("status", code=2, env={"NIGHTCREW_JOURNAL": url})

    said = " ".join(done.stderr.split())
    assert told in said
    assert "NIGHTCREW_JOURNAL" in said
    assert PASSWORD not in said + done.stdout
    assert not (tmp_path / "journal.db").exists()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me:pa55word/crew",
        "postgresql://me:pa55word/crew?host=/run/pg&port=6000",
        "postgresql://db.example;password=pa55word/crew",
        "postgresql://db.example/crew password=pa55word",
    ],
)
def test_a_url_with_a_misplaced_password_is_refused_before_it_can_be_printed(url):
    with pytest.raises(BadInput, match="must be a Postgres URL") as refusal:
        JournalUrl(url)

    assert "pa55word" not in str(refusal.value)


def test_a_missing_driver_is_named(monkeypatch):
    url = databases.url_of("postgres")
    monkeypatch.setitem(sys.modules, "psycopg", None)

    with pytest.raises(Unavailable, match=r"`postgres` extra: .*install"):
        Journal(url)


def test_a_database_that_cannot_hold_all_text_is_refused():
    with pytest.raises(Problem, match="LATIN1"):
        Journal(databases.new_database("ENCODING LATIN1 TEMPLATE template0"))


@pytest.mark.parametrize(
    ("url", "hosts"),
    [
        ("postgres://me:pa55word@DB.example/crew", [("db.example", 5432)]),
        ("postgresql://me:pa55word@a:6000,[::1]:6000/crew", [("a", 6000), ("::1", 6000)]),
        ("postgresql:///crew?host=/run/pg&port=6000&password=pa55word", [("localhost", 6000)]),
    ],
)
def test_the_server_is_out_of_a_sandboxs_reach(tmp_path, url, hosts):
    home = Home(tmp_path, JournalUrl(url))

    assert guarded_hosts(home) >= {Host(*host) for host in hosts}
    assert "pa55word" not in f"{home} {home.journal} {home.journal!r}"
