"""What an earlier release stored, in Temporal and in the journal, works under today's code."""

import asyncio
import gzip
import json
import sqlite3
import subprocess
from contextlib import closing

import pytest
from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from activities.bookkeeping import plan_task
from nightcrew.core.planning.plans import TaskRef
from nightcrew.core.state import events as e
from nightcrew.journal.db.schema import REVISION
from tests.histories.record import FOLDER as HISTORIES
from tests.journals.record import FOLDER as JOURNALS
from tests.journals.record import STAGE
from workflows.doctor import Doctor
from workflows.journal_guard import JournalGuard
from workflows.nightly import Nightly
from workflows.policies import BOOKKEEPING, execute
from workflows.run import Run
from workflows.task import Task

FORMATS = [str(number) for number in range(2, int(REVISION) + 1)]


@workflow.defn(name="Task", sandboxed=False)
class TaskThatLooksTwice(Task):
    @workflow.run
    async def run(self, task: TaskRef) -> None:
        await execute(plan_task, BOOKKEEPING, task)
        await super().run(task)


class BelongingToNoJournal(JournalGuard):
    def __init__(self):
        """Only its activities need one."""


def replay(task):
    """The failure of each history, or None."""
    recorded = [json.loads(gzip.decompress(f.read_bytes())) for f in HISTORIES.glob("*.json.gz")]

    async def histories():
        for found in (found for release in recorded for found in release):
            yield WorkflowHistory.from_json(found["id"], found["history"])

    async def failures():
        replayer = Replayer(
            workflows=[Run, task, Doctor, Nightly],
            interceptors=[BelongingToNoJournal()],
            data_converter=pydantic_data_converter,
            workflow_runner=UnsandboxedWorkflowRunner(),
        )
        async with replayer.workflow_replay_iterator(histories()) as results:
            return [result.replay_failure async for result in results]

    return asyncio.run(failures())


def test_recorded_histories_replay():
    assert set(replay(Task)) == {None}


def test_the_replay_notices_an_unguarded_change():
    failures = list(filter(None, replay(TaskThatLooksTwice)))

    assert {type(failure) for failure in failures} == {workflow.NondeterminismError}


def thaw(format, cli, repository):
    """The frozen journal as this crew's, with its repository. Returns what was seen at the time."""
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


def holds(now, then):
    """A later release may add to what it shows."""
    if isinstance(then, dict):
        return all(holds(now[key], value) for key, value in then.items())
    if isinstance(then, list):
        return len(now) == len(then) and all(map(holds, now, then))
    return now == then


@pytest.mark.parametrize(
    "format", [pytest.param(f, marks=[pytest.mark.slow] * (int(f) < 4)) for f in FORMATS]
)
def test_a_frozen_journal_opens_and_its_parked_run_finishes(format, own_cli, tmp_path):
    cli, seen = own_cli, thaw(format, own_cli, tmp_path / "repo")

    for id, status in seen["status"].items():
        assert holds(cli.json("status", id), status)
    assert "nightcrew/finished/notes" in cli("report", "finished").stdout
    assert cli("context", "finished", "notes@3", "--raw").stdout == seen["request"]
    assert all(name in cli("schedule", "list").stdout for name in seen.get("schedules", ()))
    cli("checkout", "finished", "notes@1", tmp_path / "then")
    assert (tmp_path / "then/notes.txt").read_text() == "first\n"

    cli("reject", seen["status"]["parked"]["requests"][0]["id"], "--reason", "Add a line.")
    for kind in ("merge", "effect"):
        [request] = cli.json("wait", "parked", code=3)["requests"]
        assert request["kind"] == kind
        cli("approve", request["id"])
    cli("wait", "parked")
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
