"""What Temporal keeps retrying shows its cause, and is bounded."""

import asyncio
import sqlite3
from contextlib import closing

import pytest
from temporalio import workflow
from temporalio.exceptions import ApplicationError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from activities.registry import ACTIVITIES
from activities.runtime.this_worker import this_worker
from nightcrew.core.planning.plans import TaskRef
from nightcrew.service.client import connect_embedded
from tests.support.approvals import asked
from tests.support.cli import Cli, wait_for
from workflows.run import Run

TWICE = {"attempts": 2, "backoff": "0.01s"}


@pytest.mark.slow
def test_an_activity_that_keeps_failing_shows_its_cause_until_it_is_mended(own_scenario, workers):
    scenario = own_scenario
    workers.start()
    request = asked(scenario.run(code=3, deliver="merge"))["job"]
    with closing(
        sqlite3.connect(scenario.cli.home / "journal.db", isolation_level=None)
    ) as journal:
        journal.execute(
            "CREATE TRIGGER fault BEFORE INSERT ON events WHEN new.kind = 'step.started' "
            "BEGIN SELECT RAISE(ABORT, 'a bad sector'); END"
        )
        scenario.cli("approve", request)
        assert "a bad sector" in wait_for(lambda: scenario.status()["reason"])
        assert "a bad sector" in " ".join(scenario.cli("status", scenario.id).stdout.split())
        journal.execute("DROP TRIGGER fault")
    assert scenario.wait()["tasks"][0]["merged"]


@workflow.defn(name="Task", sandboxed=False)
class FailingTask:
    @workflow.run
    async def run(self, task: TaskRef) -> None:
        raise ApplicationError("a bad build")


@pytest.mark.slow
def test_a_tasks_workflow_that_fails_is_logged_waited_for_and_shelved(
    scenario, monkeypatch, caplog
):
    queue, address = scenario.id, scenario.cli.json("up")["address"]
    scenario.cli = Cli(scenario.repo.path.with_name("home"))
    scenario.cli.env |= {"TEMPORAL_ADDRESS": address, "NIGHTCREW_TASK_QUEUE": queue}
    monkeypatch.setenv("NIGHTCREW_HOME", str(scenario.cli.home))
    monkeypatch.delenv("NIGHTCREW_JOURNAL", raising=False)

    async def work():
        client = await connect_embedded(address)
        parts = {"workflows": [Run, FailingTask], "workflow_runner": UnsandboxedWorkflowRunner()}
        async with Worker(client, task_queue=queue, activities=ACTIVITIES, **parts):
            await asyncio.wait_for(client.get_workflow_handle(scenario.id).result(), 60)

    scenario.start(retry=TWICE)
    this_worker.cache_clear()
    try:
        asyncio.run(work())
        at = {record.event.kind: record.t for record in this_worker().journal.records(scenario.id)}
    finally:
        this_worker.cache_clear()
    assert at["task.shelved"] - at["task.held"] >= 1
    assert "failed 2 times" in (reason := scenario.status()["tasks"][0]["reason"])
    assert "a bad build" in reason and "The workflow of job failed: a bad build" in caplog.text
