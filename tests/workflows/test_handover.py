"""`Run` continues as new beside slow work, and nothing waits for that work or repeats it.

A step is slow for as long as the test leaves it unanswered.
"""

import asyncio

import pytest
from temporalio import activity
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest
from temporalio.exceptions import ApplicationError

from activities import handover
from activities.follow.poll import Poll, PollResult
from nightcrew.core.planning.plans import JobResult
from tests.workflows.stubs import (
    PATIENCE,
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

ONE_TASK = run_plan(ready=("slow",))


def workflow_of(stubs, call):
    info = call.info
    return stubs.client.get_workflow_handle(info.workflow_id, run_id=info.workflow_run_id)


async def in_a_command(stubs, task="slow"):
    await stubs.answer("look_at_task", task_plan("tool"), task)
    return await stubs.take("call_tool", task)


async def outgrow(stubs, run, plan):
    """Tell the run that its history is too long."""
    await run.signal("wake")
    await stubs.answer("look_at_run", plan.but(history_events=1))


async def reset_to_its_start(stubs, run):
    first = next(
        event
        for event in (await run.fetch_history()).events
        if event.HasField("workflow_task_completed_event_attributes")
    )
    await stubs.client.workflow_service.reset_workflow_execution(
        ResetWorkflowExecutionRequest(
            namespace=stubs.client.namespace,
            workflow_execution=WorkflowExecution(workflow_id=run.id),
            workflow_task_finish_event_id=first.event_id,
            request_id="reset",
        )
    )


async def next_execution(stubs, plan):
    run = workflow_of(stubs, await stubs.answer("open_run", "the journal's id"))
    await stubs.answer("look_at_run", plan)
    return run


async def handed_over(stubs, run, plan):
    await outgrow(stubs, run, plan)
    return await next_execution(stubs, plan)


async def test_others_go_on_beside_a_slow_command_which_keeps_its_slot(stubs):
    plan = run_plan(ready=("slow", "quick", "queued"), concurrency=2)
    first = await start_run(stubs, plan)
    slow, quick = await in_a_command(stubs), await in_a_command(stubs, "quick")

    run = await handed_over(stubs, first, plan)
    await event(workflow_of(stubs, quick), "workflow_execution_cancel_requested")
    quick.result.set_result(task_plan("model"))
    await stubs.answer("look_at_run", plan)
    await stubs.answer("look_at_task", task_plan("model"), "quick")
    await stubs.answer("call_model", task_plan(), "quick")
    await stubs.answer("look_at_run", plan := plan.but(ready=("slow", "queued")))
    await stubs.take("look_at_task", "queued")

    await run.signal("approve", {"request": "abc", "by": "Ada"})
    approved = plan.but(merging="quick", effect="deploy", notices=True)
    assert names_in(await stubs.answer("look_at_run", approved)) == ["approve"]
    for name in ("look_at_task", "perform_effect", "notify"):
        await stubs.take(name)
    assert await children(run) == ["quick", "queued", "effect", "quick"]

    slow.result.set_result(task_plan("tool"))
    await stubs.answer("call_tool", task_plan("model"), "slow")
    await ended(workflow_of(stubs, slow))
    await stubs.answer("look_at_run", approved)
    await stubs.take("look_at_task", "slow")


async def test_one_command_and_one_effect_outlast_many_histories(stubs, monkeypatch):
    monkeypatch.setattr(handover, "_ONE_ATTEMPT", 0.2)
    plan = ONE_TASK.but(effect="deploy")
    run = await start_run(stubs, plan)
    slow, effect = await in_a_command(stubs), await stubs.take("perform_effect")

    for _ in range(2):
        run = await handed_over(stubs, run, plan)
    effect.result.set_result(JobResult())
    await stubs.answer("look_at_run", ONE_TASK)
    slow.result.set_result(task_plan())
    await stubs.take("look_at_run")

    assert await children(run) == []
    for call in (slow, effect):
        await ended(workflow_of(stubs, call))
        assert await events(workflow_of(stubs, call), "activity_task_cancel_requested") == []


async def test_a_wait_that_outlives_its_execution_ends_with_no_warning(stubs, monkeypatch, caplog):
    closed, waits, gone = handover._closed, asyncio.Queue(), asyncio.Event()

    async def with_a_heartbeat(workflow):  # By which a worker learns that the execution has closed.
        if activity.info().activity_type == "wait_for_child":
            waits.put_nowait(asyncio.current_task())
            await gone.wait()
            activity.heartbeat()
        return await closed(workflow)

    monkeypatch.setattr(handover, "_closed", with_a_heartbeat)
    run = await start_run(stubs, ONE_TASK)
    await in_a_command(stubs)
    run = await handed_over(stubs, run, ONE_TASK)
    wait = await asyncio.wait_for(waits.get(), PATIENCE)

    await handed_over(stubs, run, ONE_TASK)
    gone.set()

    await asyncio.wait_for(wait, PATIENCE)
    assert [r.message for r in caplog.records if "wait_for_child" in r.message] == []


async def test_a_limit_below_any_history_does_not_make_it_spin(stubs):
    plan = ONE_TASK.but(history_events=1)
    run = await start_run(stubs, plan)

    await stubs.answer("look_at_task", task_plan())

    assert workflow_of(stubs, await stubs.take("look_at_run")).run_id == run.run_id


@pytest.mark.parametrize(
    ("job", "name", "result"),
    [
        ({"notices": True}, "notify", JobResult()),
        ({"polling": "key"}, "poll_pull_requests", PollResult(next=Poll(run="r"), wait=3_600)),
    ],
)
async def test_a_notification_or_a_poll_ends_first_and_tasks_start_meanwhile(
    stubs, job, name, result
):
    run = await start_run(stubs, run_plan(**job))
    call = await stubs.take(name)

    await outgrow(stubs, run, plan := ONE_TASK.but(**job))
    await stubs.take("look_at_task")
    call.result.set_result(result)
    await stubs.answer("look_at_run", plan.but(history_events=1))

    await stubs.take("open_run")
    assert (await scheduled(run)).count(name) == 1


async def test_a_signal_and_an_update_that_come_at_the_last_moment_are_recorded(stubs):
    run, plan = await start_run(stubs, ONE_TASK), ONE_TASK.but(history_events=1)
    await run.signal("wake")
    planning = await stubs.take("look_at_run")

    await run.signal("pause")
    update = asyncio.create_task(run.execute_update("approve", {"request": "abc"}))
    recording = await stubs.take("hear_update")
    planning.result.set_result(plan)

    assert names_in(await stubs.answer("look_at_run", plan)) == ["pause"]
    await run.signal("wake")
    planning = await stubs.take("look_at_run")
    recording.result.set_result(None)
    assert await update == "recorded"
    planning.result.set_result(plan)
    await stubs.take("open_run")


async def test_it_can_be_cancelled_again_while_a_task_is_still_in_its_step(stubs):
    run = await start_run(stubs, ONE_TASK)
    await in_a_command(stubs)

    for _ in range(2):
        await run.cancel()
        assert names_in(await stubs.answer("look_at_run", ONE_TASK)) == ["stop"]
        run = await next_execution(stubs, ONE_TASK)


async def test_the_failures_of_a_task_are_counted_across_executions(stubs):
    bug, run = ApplicationError("A bug.", non_retryable=True), await start_run(stubs, ONE_TASK)
    await stubs.answer("look_at_task", bug)
    for _ in ("the failure", "the end of the backoff"):
        await stubs.answer("look_at_run", ONE_TASK)
    planning = await stubs.take("look_at_task")
    await handed_over(stubs, run, ONE_TASK)

    planning.result.set_exception(bug)

    reported = (await stubs.take("look_at_run")).argument["failures"]
    assert reported == [{"task": "slow", "error": "A bug.", "in_a_row": 2}]


async def test_terminating_the_run_ends_the_tasks_that_it_started_and_those_it_adopted(stubs):
    run = await start_run(stubs, ONE_TASK)
    adopted = await in_a_command(stubs)
    await outgrow(stubs, run, ONE_TASK)
    run = await next_execution(stubs, run_plan(ready=("slow", "own")))
    own = await in_a_command(stubs, "own")

    await run.terminate()

    for call in (adopted, own):
        await event(workflow_of(stubs, call), "workflow_execution_canceled")


async def test_after_a_reset_a_task_has_closed_before_it_is_started_again(stubs):
    run = await start_run(stubs, ONE_TASK)
    left = workflow_of(stubs, await in_a_command(stubs))

    await reset_to_its_start(stubs, run)

    async def keep_planning():
        await stubs.answer("open_run", "the journal's id")
        while True:
            await stubs.answer("look_at_run", ONE_TASK)

    planning = asyncio.create_task(keep_planning())
    await stubs.take("look_at_task")
    planning.cancel()
    assert (await left.describe()).close_time


async def test_a_task_in_a_long_wait_is_not_left_deaf_by_a_reset_to_before_its_start(stubs):
    """The reset execution adopts it by its id, in place of the one that was handed over."""
    run = await start_run(stubs, ONE_TASK)
    slow = await in_a_command(stubs)
    run = await handed_over(stubs, run, ONE_TASK)
    slow.result.set_result(task_plan())
    await stubs.answer("look_at_run", ONE_TASK)
    waiting = workflow_of(stubs, await stubs.answer("look_at_task", task_plan("model", wait=3_600)))
    await event(waiting, "timer_started")

    await reset_to_its_start(stubs, run)
    await next_execution(stubs, ONE_TASK)

    await stubs.answer("look_at_run", ONE_TASK)
    await stubs.take("look_at_task")
    assert (await waiting.describe()).close_time


async def test_a_workflow_that_holds_a_tasks_id_is_ended_even_if_no_worker_can_run_it(stubs):
    """As when a run is terminated because its task is stuck, and is then started again."""
    await start_run(stubs, ONE_TASK)
    id = (await stubs.answer("look_at_task", task_plan())).info.workflow_id
    planning = await stubs.take("look_at_run")
    stray = await stubs.client.start_workflow("Task", id=id, task_queue=f"{stubs.queue}-gone")

    planning.result.set_result(ONE_TASK)

    await stubs.take("look_at_task")
    left = stubs.client.get_workflow_handle(id, run_id=stray.result_run_id)
    assert await events(left, "workflow_execution_terminated")
