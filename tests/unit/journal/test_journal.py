"""On SQLite and on Postgres, the journal keeps what it is given, and is loud about damage."""

import json
import random
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import pairwise, product
from pathlib import Path

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy.event import listens_for

from nightcrew.core.errors import BadInput, Pruned, UnreadableJournal
from nightcrew.core.planning.failures import Failure
from nightcrew.core.state import events as e
from nightcrew.journal import pruning
from nightcrew.journal.attempts import Attempt
from nightcrew.journal.blobs import Blob
from nightcrew.journal.db import database, schema
from nightcrew.journal.db.database import open_database
from nightcrew.journal.ledger import LEASE
from nightcrew.journal.store import Journal
from tests.support import databases
from tests.support.cli import Cli
from tests.support.simulator import Simulator, Use, replied, used

only_sqlite = pytest.mark.parametrize("place", ["sqlite"], indirect=True)
slow_on_postgres = pytest.mark.parametrize(
    "place", ["sqlite", pytest.param("postgres", marks=pytest.mark.slow)], indirect=True
)


@pytest.fixture(params=["sqlite", "postgres"])
def place(request, tmp_path):
    return tmp_path / "journal.db" if request.param == "sqlite" else databases.new_database()


@pytest.fixture
def sim(place):
    with closing((sim := Simulator(place)).journal):
        yield sim


@pytest.fixture
def job(sim):
    return sim.prepared()[0]


def sql(sim, statement):
    if not isinstance(sim.path, Path):
        return databases.execute(sim.path, statement)
    with closing(sqlite3.connect(sim.path)) as connection, connection:
        return connection.execute(statement).fetchall()


def put(sim, *blobs):
    with sim.write() as tx:
        return [tx.put(blob) for blob in blobs]


@pytest.mark.parametrize("stored", [False, True], ids=["folded", "behind a stored state"])
@pytest.mark.parametrize("change", ["v = 99", "v = 0", "kind = 'step.teleported'"])
def test_an_unknown_event_is_loud(sim, job, change, stored):
    if stored:
        sim.store_state()
    sql(sim, f"UPDATE events SET {change} WHERE seq = 2")

    with pytest.raises(UnreadableJournal, match="upgrade"):
        sim.reopened()


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE events SET body = '{' WHERE seq = 2",
        """UPDATE events SET body = '{"novelty": 1, ' || substr(body, 2) WHERE seq = 2""",
        "DELETE FROM events WHERE seq = 2",
        "DELETE FROM events WHERE seq = 1",
    ],
)
def test_a_damaged_or_missing_event_is_loud(sim, job, damage):
    sql(sim, damage)

    with pytest.raises(UnreadableJournal):
        sim.reopened()


def test_a_command_that_meets_an_unknown_event_says_so_and_prints_no_data(sim, job, tmp_path):
    sql(sim, "UPDATE events SET v = 99 WHERE seq = 2")
    env = {} if isinstance(sim.path, Path) else {"NIGHTCREW_JOURNAL": sim.path.secret}

    for command in ("status", "log", "report"):
        done = Cli(tmp_path)(command, "night", "--json", code=2, env=env)
        assert "version 99" in done.stderr
        assert done.stdout == ""


def test_an_older_version_of_an_event_is_upgraded(sim, job, monkeypatch):
    job.command("pause")
    sql(sim, """UPDATE events SET v = 0, body = '{"why": "tea"}' WHERE kind = 'run.paused'""")
    monkeypatch.setitem(e.UPGRADES, ("run.paused", 0), lambda old: {"reason": old["why"]})

    assert sim.reopened().paused == "tea"


def test_a_stored_state_spares_the_reader_the_events_before_it(sim, job):
    sim.store_state()
    job.work(2)
    sql(sim, "UPDATE events SET body = '{' WHERE seq = 2")

    assert sim.reopened() == job.run


@slow_on_postgres
def test_a_long_run_stores_its_state_by_itself(sim, job):
    job.work(80)

    assert sql(sim, "SELECT run FROM states") == [("night",)]
    assert sim.reopened() == sim.refolded()


@pytest.mark.parametrize(
    ("place", "damage"),
    [
        *product(
            ["sqlite", "postgres"],
            ["body = substr(body, 1, 40)", "body = 'text'", "checksum = 'wrong'"],
        ),
        ("sqlite", "body = CAST(x'ff00fe' AS TEXT)"),
        ("sqlite", "checksum = CAST(x'ff00fe' AS TEXT)"),
    ],
    indirect=["place"],
)
def test_a_damaged_stored_state_is_refolded(sim, job, damage):
    job.work(2)
    sim.store_state()
    sql(sim, f"UPDATE states SET {damage}")

    assert sim.reopened() == job.run


def test_the_stored_state_of_another_run_is_not_taken(sim, job):
    sim.store_state()
    [other] = sim.start("other")
    sql(sim, "UPDATE states SET run = 'other'")

    assert sim.reopened("other") == other.run


@pytest.mark.parametrize(("format", "advice"), [("999", "upgrade"), ("3", "move it aside")])
def test_a_newer_or_unreleased_format_is_refused_and_left_as_it_is(sim, job, format, advice):
    sql(sim, f"UPDATE alembic_version SET version_num = '{format}'")

    with pytest.raises(UnreadableJournal, match=f"format {format}.*{advice}"):
        Journal(sim.path)
    assert sql(sim, "SELECT version_num FROM alembic_version") == [(format,)]


def test_a_migration_is_all_or_nothing_and_keeps_the_runs(sim, job, tmp_path, monkeypatch):
    scripts = shutil.copytree(database._SCRIPTS, tmp_path / "migrations")
    monkeypatch.setattr(database, "_SCRIPTS", scripts)
    monkeypatch.setattr(database, "REVISION", "next")
    script = f"""
from alembic import op
revision, down_revision = "next", "{schema.REVISION}"
def upgrade():
    op.execute("ALTER TABLE runs ADD COLUMN note TEXT")
"""
    (scripts / "versions/next.py").write_text(f"{script}    raise InterruptedError")
    with pytest.raises(InterruptedError):
        Journal(sim.path)
    assert sql(sim, "SELECT version_num FROM alembic_version") == [(schema.REVISION,)]

    (scripts / "versions/next.py").write_text(script)

    assert sim.reopened() == job.run
    assert sql(sim, "SELECT version_num, note FROM alembic_version, runs") == [("next", None)]


def test_a_file_that_is_no_database_is_refused_and_left_as_it_is(tmp_path):
    (path := tmp_path / "journal.db").write_text("a diary\n" * 100)

    with pytest.raises(UnreadableJournal, match=r"journal\.db"):
        Journal(path)
    assert path.read_text() == "a diary\n" * 100


@only_sqlite
def test_a_damaged_page_of_the_database_is_named_as_damage(sim, job):
    [(page,)] = sql(sim, "SELECT rootpage FROM sqlite_master WHERE name = 'events'")
    [(size,)] = sql(sim, "PRAGMA page_size")
    sim.journal.close()
    with sim.path.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)

    with pytest.raises(UnreadableJournal, match="damaged"):
        sim.reopened()


def test_the_migrations_build_the_schema(place):
    with open_database(place).connect() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, schema.metadata) == []
        assert context.get_current_revision() == schema.REVISION


@only_sqlite
def test_only_its_owner_can_read_the_journal(sim, job):
    files = list(sim.path.parent.glob("journal.db*"))

    assert {file.stat().st_mode & 0o777 for file in files} == {0o600}


def test_a_journal_has_one_id_of_its_own_however_many_open_it_at_once(place, tmp_path):
    def id_of(place):
        with closing(Journal(place)) as journal:
            return journal.id

    with ThreadPoolExecutor(3) as pool:
        [id] = set(pool.map(id_of, [place] * 3))

    assert id_of(place) == id != id_of(tmp_path / "other.db")


def test_any_text_and_a_huge_value_come_back_as_they_were(sim):
    odd, huge = "a\0b %00 \\ ' é \U0001f319", random.Random(1).randbytes(2**22)
    [job] = sim.prepared(odd)
    with sim.write() as tx:
        tx.append(odd, [e.RunPaused(reason=odd * 100_000)])
        blob = tx.put(Blob.of(huge))

    assert sim.journal.run_ids() == [odd]
    assert sim.reopened(odd) == job.run
    assert job.run.paused == odd * 100_000
    assert sim.journal.blob(blob) == huge
    with pytest.raises(BadInput, match="no request"):
        sim.journal.run_of_request(odd)


def test_pruning_drops_only_what_no_other_run_needs(sim):
    own, both = put(sim, Blob.of("own"), Blob.of("both"))
    for id, blobs in {"old": [own, both], "live": [both]}.items():
        sim.start(id)
        with sim.write() as tx:
            tx.append(id, [e.TaskShelved(task="job", reason="No.", output=b) for b in blobs])
    with sim.write() as tx:
        tx.append("old", [e.RunFinished()])

    assert pruning.prune(sim.journal, pruning.ended_before(sim.journal, sim.now + 1)).bodies == 1
    assert sim.journal.blob(both) == b"both"
    with pytest.raises(Pruned):
        sim.journal.blob(own)


def test_a_write_that_fails_leaves_nothing(sim, job):
    before = job.run

    with pytest.raises(ZeroDivisionError), sim.write() as tx:
        tx.append("night", [e.RunPaused(reason="tea")])
        raise ZeroDivisionError

    assert job.run == sim.reopened() == before


def test_a_look_at_a_run_is_shared_only_while_it_is_recent(sim, job):
    with closing(Journal(sim.path)) as journal:
        assert journal.cached_run(job.id, 60) is None
        seen = journal.run(job.id)
        job.command("stop")

        assert journal.cached_run(job.id, 60) is seen
        assert journal.cached_run(job.id, 0) is None
        assert journal.run(job.id).stopped and journal.cached_run(job.id, 60).stopped


def test_rival_writers_lose_no_event(sim, job):
    def write(name):
        journal = Journal(sim.path)
        for n in range(20):
            with journal.write() as tx:
                tx.append("night", [e.RunPaused(reason=f"{name} {n}")])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write, "abcd"))

    assert len({event.reason for event in job.events(e.RunPaused)}) == 80
    assert job.run == sim.refolded()


def test_any_chain_of_deltas_gives_back_the_exact_bytes(sim):
    # Few distinct bytes, so that the shared head and tail often overlap.
    @given(st.lists(st.lists(st.sampled_from(b"a\0\xff"), max_size=12).map(bytes), min_size=2))
    def check(versions):
        blobs = [Blob.of(versions[0])]
        for earlier, data in pairwise(versions):
            blobs.append(Blob.after(blobs[-1].id, earlier, data))
        assert [sim.journal.blob(id) for id in put(sim, *blobs)] == versions

    check()


@slow_on_postgres
def test_requests_take_space_in_line_with_the_conversation(sim):
    noise, messages, sizes = random.Random(1), [], []
    [id] = put(sim, Blob.of(body := b"{}"))
    for _ in range(2):
        for _ in range(100):
            messages.append(noise.randbytes(1_000).hex())
            earlier, body = body, json.dumps({"messages": messages, "tools": ["bash"]}).encode()
            [id] = put(sim, Blob.after(id, earlier, body))
        sizes += sql(sim, "SELECT sum(length(data)) FROM blobs")[0]

    assert sim.journal.blob(id) == body
    assert sizes[1] < 2.1 * sizes[0]
    assert sizes[1] < len(body)


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM blobs WHERE base IS NULL",
        "UPDATE blobs SET data = substr(data, 1, 1) WHERE base IS NULL",
        "UPDATE blobs SET data = 'text' WHERE base IS NULL",
        "UPDATE blobs SET head = head - 1",
        "UPDATE blobs SET base = id",
        "UPDATE blobs SET quotes = NULL",
        "UPDATE blobs SET quotes = id",
        "DELETE FROM blobs WHERE id IN (SELECT quotes FROM blobs)",
    ],
)
def test_a_damaged_blob_is_loud(sim, damage):
    first, more = Blob.of(b"one two"), random.Random(1).randbytes(100)
    delta = Blob.after(first.id, b"one two", b"one two " + more, [more])
    *_, second = put(sim, first, Blob.of(more), delta)
    assert sim.journal.blob(second) == b"one two " + more
    sql(sim, damage)

    with pytest.raises(UnreadableJournal, match="blob"):
        sim.journal.blob(second)


def test_a_second_delivery_of_a_finished_step_changes_nothing(job):
    step = job.step
    attempt = job.begin(step)
    plan = job.finish(attempt, replied(attempt))
    before = job.run

    assert job.begin(step) == plan
    assert job.finish(attempt, replied(attempt)) == plan
    assert job.run == before


def test_a_late_delivery_does_not_disturb_the_step_under_way(job):
    old = job.step
    job.turn(Use())
    attempt = job.begin()

    assert not isinstance(job.begin(old), Attempt)
    assert attempt.is_newest(job.run)


@pytest.mark.parametrize("late", [replied, lambda _: Failure(fault="permanent", error="No.")])
def test_only_the_newest_attempt_records_an_outcome(sim, job, late):
    ghost, newest = job.begin(), job.begin()
    before = job.run

    job.finish(ghost, late(ghost))

    assert job.run == before
    assert [call.attempt for call in sim.reservations()] == [newest.intent.attempt]
    job.finish(newest, replied(newest))
    assert [event.attempt for event in job.events(e.ModelReplied)] == [newest.intent.attempt]


@pytest.mark.parametrize(("sent", "tokens"), [(True, 200), (False, 0)])
def test_a_lost_call_costs_its_worst_case_if_it_was_sent(job, sent, tokens):
    lost = job.begin()
    if sent:
        job.send(lost)

    job.begin()

    assert (job.run.spent.tokens, job.run.spent.turns) == (tokens, 0)
    assert (job.task.attempts.retry.counted, job.task.usage.retries) == (0, 0)


def test_a_tool_call_that_is_taken_again_counts_once(job):
    attempt = job.begin()
    job.finish(attempt, replied(attempt))
    job.begin()
    attempt = job.begin()
    job.finish(attempt, used(attempt, Use()))

    assert job.run.spent.tool_calls == 1


def test_any_admission_reaps_a_lease_that_was_not_renewed(sim):
    dead, alive = sim.prepared(names=["dead", "alive"], limits={"in_flight": 2})
    [other] = sim.prepared("other", limits={"in_flight": 2})
    dead.send(dead.begin())
    alive.begin()
    sim.now += LEASE - 1
    with sim.write() as tx:
        tx.ledger.renew("night", "alive")
    assert not isinstance(other.begin(), Attempt)

    sim.now += 2

    assert isinstance(other.begin(), Attempt)
    assert {call.task for call in sim.reservations()} == {"alive", "job"}
    assert dead.task.spent.tokens == 200


def test_ctrl_c_in_the_wait_for_the_write_lock_stays_an_interrupt(tmp_path):
    engine = open_database(tmp_path / "journal.db")

    @listens_for(engine, "do_execute")
    def interrupt(cursor, statement, *_):
        if statement == "BEGIN IMMEDIATE":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt), engine.connect() as connection:
        database.dialect(connection).begin_writing(connection)
