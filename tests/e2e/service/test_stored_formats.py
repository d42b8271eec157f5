"""A journal that an earlier release wrote works under today's code."""

import json
import sqlite3
import subprocess
from contextlib import closing

import pytest

from nightcrew.core.state import events as e
from nightcrew.host.programs import find_program
from nightcrew.journal.db.schema import REVISION
from tests.journals.record import FOLDER as JOURNALS
from tests.journals.record import STAGE
from tests.support.compatibility import holds

FORMATS = [str(number) for number in range(4, int(REVISION) + 1)]


def thaw(format, cli, repository):
    """The frozen journal as this home's, with its repository. Returns what was seen at the time."""
    folder = JOURNALS / format
    cli.home.mkdir()
    dump = (folder / "journal.sql").read_text().replace(f"{STAGE}/repo", str(repository))
    with closing(sqlite3.connect(cli.home / "journal.db")) as database:
        database.executescript(dump)
        database.executescript("UPDATE states SET checksum = 'of other code'")
    subprocess.run(["git", "init", "-q", "--bare", "-b", "main", repository], check=True)
    export = (folder / "repository.export").read_bytes()
    subprocess.run(["git", "fast-import", "--quiet"], input=export, cwd=repository, check=True)
    return json.loads((folder / "seen.json").read_text().replace(f"{STAGE}/repo", str(repository)))


@pytest.mark.parametrize("format", FORMATS)
def test_a_frozen_journal_opens_and_its_parked_run_finishes(format, own_cli, workers, tmp_path):
    cli, seen = own_cli, thaw(format, own_cli, tmp_path / "repo")

    for id, status in seen["status"].items():
        assert holds(cli.json("status", id), status)
    assert "nightcrew/finished/notes" in cli("report", "finished").stdout
    assert cli("context", "finished", "notes@3", "--raw").stdout == seen["request"]
    assert all(name in cli("schedule", "list").stdout for name in seen["schedules"])
    cli("checkout", "finished", "notes@1", tmp_path / "then")
    assert (tmp_path / "then/notes.txt").read_text() == "first\n"

    workers.start()
    cli("reject", seen["status"]["parked"]["requests"][0]["id"], "--reason", "Add a line.")
    for kind in ("merge", "effect"):
        [request] = cli.json("wait", "parked", code=3)["requests"]
        assert request["kind"] == kind
        cli("approve", request["id"])
    cli("wait", "parked")
    # Each format's run has this id, so its workflow must close before the worker is ended.
    result = [find_program("temporal"), "workflow", "result", "-w", "parked"]
    subprocess.run(result, env=cli.env, check=True, capture_output=True, timeout=60)
    merged = subprocess.check_output(["git", "show", "main:notes.txt"], cwd=tmp_path / "repo")
    assert merged == b"first\nsecond\n"


def test_two_versions_of_a_spend_event_fold_to_the_right_total(sim, monkeypatch):
    """A rehearsal: an earlier version is taken to have counted cents, where today's has `usd`."""
    [job] = sim.prepared()
    job.work(2)
    with closing(sqlite3.connect(sim.path)) as database, database:
        database.execute(
            "UPDATE events SET body = json_set(json_remove(body, '$.spend.usd'), '$.cents', 25) "
            "WHERE kind = 'model.replied'"
        )

    def to_dollars(old):
        cents = old.pop("cents")
        return old | {"spend": old["spend"] | {"usd": cents / 100}}

    monkeypatch.setattr(e.ModelReplied, "v", 2)
    monkeypatch.setitem(e.UPGRADES, ("model.replied", 1), to_dollars)
    job.work(3)

    with closing(sqlite3.connect(sim.path)) as database:
        versions = database.execute(
            "SELECT v FROM events WHERE kind = 'model.replied' ORDER BY seq"
        )
        assert [v for [v] in versions] == [1, 1, 2, 2, 2]
    spent = sim.reopened().spent
    assert (spent.usd, spent.tokens) == (pytest.approx(2 * 0.25 + 3 * 0.10), 500)
