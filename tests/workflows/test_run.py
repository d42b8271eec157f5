"""`Run` starts what its plans name, records every signal, and waits for people."""

import asyncio
import json
import threading

import pytest
from temporalio.client import (
    WorkflowFailureError,
    WorkflowQueryFailedError,
    WorkflowUpdateFailedError,
)
from temporalio.exceptions import ApplicationError

from activities.runtime import queries
from activities.runtime.this_worker import WorkerContext
from nightcrew.core.planning.plans import JobResult
from nightcrew.host.home import Home
from nightcrew.views.document import Paragraph
from nightcrew.views.status import view_run
from tests.workflows.stubs import (
    children,
    ended,
    event,
    events,
    names_in,
    run_plan,
    scheduled,
    start_run,
    task_plan,
)

APPROVAL = {"request": "abc", "by": "Ada"}


async def test_a_finished_run_closes_and_returns_its_status(stubs, sim, tmp_path):
    status = view_run(sim.start()[0].run, Home(tmp_path))
    run = await start_run(stubs, run_plan(finished=True))

    await stubs.answer("close_run", status)

    assert await ended(run) == status.model_dump(mode="json")


async def test_settings_that_are_refused_fail_the_workflow_with_the_reason(stubs):
    run = await stubs.start("Run", {"tasks": "none"})

    call = await stubs.answer("open_run", ApplicationError("Bad `tasks`.", non_retryable=True))

    assert json.loads(call.argument["input"]) == {"tasks": "none"}
    with pytest.raises(WorkflowFailureError) as failed:
        await ended(run)
    assert failed.value.cause.message == "Bad `tasks`."


async def test_at_the_human_gate_nothing_runs_until_a_signal_comes(stubs):
    run = await start_run(stubs, run_plan(ready=("a",)))
    await stubs.answer("look_at_task", task_plan())
    await stubs.answer("look_at_run", run_plan())

    await run.signal("approve", APPROVAL)

    (signal,) = (await stubs.answer("look_at_run", run_plan(merging="a"))).argument["signals"]
    assert (signal["name"], json.loads(signal["payload"])) == ("approve", APPROVAL)
    await stubs.take("look_at_task")
    assert await children(run) == ["a", "a"]
    assert await scheduled(run) == ["open_run", *["look_at_run"] * 3]
    assert await events(run, "timer_started") == []


async def test_wake_asks_for_a_new_plan_and_is_not_a_command(stubs):
    run = await start_run(stubs, run_plan())

    await run.signal("wake")

    assert names_in(await stubs.take("look_at_run")) == []


async def test_the_curfew_asks_for_a_new_plan(stubs):
    run = await start_run(stubs, run_plan(curfew_in=0.1))

    await stubs.take("look_at_run")

    assert len(await events(run, "timer_fired")) == 1


async def test_signals_of_any_name_and_size_are_recorded_in_order_each_under_its_own_key(stubs):
    run = await stubs.start("Run")
    opening = await stubs.take("open_run")
    for name in ("steer", "misspelt", "pause"):
        await run.signal(name, "x" * 70_000)
    opening.result.set_result("the journal's id")

    calls = [await stubs.answer("look_at_run", run_plan()) for _ in range(2)]

    assert [names_in(call) for call in calls] == [["steer", "misspelt"], ["pause"]]
    assert len({signal["key"] for call in calls for signal in call.argument["signals"]}) == 3


async def test_an_update_tells_its_sender_whether_it_was_recorded(stubs):
    run = await start_run(stubs, run_plan())

    accepted = asyncio.create_task(run.execute_update("approve", APPROVAL))
    assert names_in(await stubs.answer("hear_update", None)) == ["approve"]
    assert await accepted == "recorded"
    await stubs.answer("look_at_run", run_plan())

    refused = asyncio.create_task(run.execute_update("reject", APPROVAL))
    await stubs.answer("hear_update", "It was approved already.")
    with pytest.raises(WorkflowUpdateFailedError) as failed:
        await refused
    assert failed.value.cause.message == "It was approved already."


async def test_tasks_wait_for_a_slot_and_a_merge_does_not(stubs):
    plan = run_plan(ready=("a", "b"), concurrency=1, merging="m")
    run = await start_run(stubs, plan)
    calls = [await stubs.take("look_at_task") for _ in range(2)]

    (a,) = (call for call in calls if call.argument["task"] == "a")
    a.result.set_result(task_plan())
    planning = await stubs.take("look_at_run")
    assert await children(run) == ["m", "a"]
    planning.result.set_result(plan.but(ready=("b",)))

    assert (await stubs.take("look_at_task")).argument["task"] == "b"


async def test_an_effect_under_way_holds_up_no_signal_and_is_not_started_twice(stubs):
    run = await start_run(stubs, run_plan(effect="deploy"))
    effect = await stubs.take("perform_effect")

    await run.signal("pause")
    assert names_in(await stubs.answer("look_at_run", run_plan(effect="deploy"))) == ["pause"]
    await run.signal("wake")
    await stubs.answer("look_at_run", run_plan())
    effect.result.set_result(JobResult())

    await stubs.take("look_at_run")
    assert await children(run) == ["effect"]


async def test_a_command_reaches_a_task_that_is_backing_off(stubs):
    run = await start_run(stubs, run_plan(ready=("a",)))
    planned = await stubs.answer("look_at_task", task_plan("model", wait=3_600))
    await event(stubs.client.get_workflow_handle(planned.info.workflow_id), "timer_started")

    await run.signal("pause")
    await stubs.answer("look_at_run", run_plan(ready=("a",)))

    assert (await stubs.take("call_model")).info.workflow_id == planned.info.workflow_id


async def test_a_task_whose_workflow_fails_is_reported_and_started_again_after_a_backoff(stubs):
    run = await start_run(stubs, run_plan(ready=("a",)))

    await stubs.answer("look_at_task", ApplicationError("A bug.", non_retryable=True))

    reported = await stubs.answer("look_at_run", run_plan(ready=("a",)))
    assert reported.argument["failures"] == [{"task": "a", "error": "A bug.", "in_a_row": 1}]
    planning = await stubs.take("look_at_run")
    assert (len(await events(run, "timer_fired")), await children(run)) == (1, ["a"])
    planning.result.set_result(run_plan(ready=("a",)))
    await stubs.take("look_at_task")


async def test_cancelling_records_a_stop_and_leaves_the_run_open(stubs):
    run = await start_run(stubs, run_plan())

    await run.cancel()

    assert names_in(await stubs.answer("look_at_run", run_plan())) == ["stop"]
    assert (await stubs.take("open_run")).info.workflow_run_id != run.run_id


@pytest.mark.slow
async def test_a_slow_report_does_not_trip_the_deadlock_detector(stubs, sim, tmp_path, monkeypatch):
    release = threading.Event()
    sim.start(stubs.queue)
    monkeypatch.setattr(queries, "this_worker", lambda: WorkerContext(Home(tmp_path), sim.journal))
    monkeypatch.setattr(queries, "report", lambda *_: release.wait(30) and [Paragraph("At last")])
    run = await start_run(stubs, run_plan())

    with pytest.raises(WorkflowQueryFailedError, match="Ask again"):
        await run.query("report")
    release.set()

    assert await run.query("report") == "At last\n"
    assert await events(run, "workflow_task_failed") == []
