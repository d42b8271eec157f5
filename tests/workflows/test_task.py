"""`Task` takes the steps that its plans name, and returns when it should."""

from datetime import timedelta
from typing import get_args

from temporalio.exceptions import ApplicationError

from nightcrew.core.planning.plans import TaskRef
from nightcrew.core.state.events import StepKind
from tests.workflows.stubs import ended, event, events, scheduled, task_plan
from workflows import policies
from workflows.task import Task

HOUR = 3_600
ACTIVITY_OF = {"model": "call_model", "tool": "call_tool", "test": "run_tests"}


async def start(stubs, plan):
    task = await stubs.start(Task.run, TaskRef(run="r", task="t"))
    await stubs.answer("look_at_task", plan)
    return task


async def test_each_kind_of_step_has_its_activity_a_timeout_and_a_heartbeat(stubs):
    kinds = get_args(StepKind)
    task = await start(stubs, task_plan(kinds[0]))

    for kind, following in zip(kinds, [*kinds[1:], None], strict=True):
        call = await stubs.answer(ACTIVITY_OF.get(kind, kind), task_plan(following))

        assert call.argument["does"] == kind
        assert call.info.start_to_close_timeout == timedelta(minutes=31)
        assert call.info.heartbeat_timeout == timedelta(seconds=15)
    await ended(task)


async def test_a_step_that_could_not_record_its_result_is_delivered_again(stubs):
    task = await start(stubs, task_plan("model"))

    lost = await stubs.answer("call_model", ApplicationError("The journal is out of reach."))
    again = await stubs.answer("call_model", task_plan())

    await ended(task)
    assert (again.argument, again.info.attempt) == (lost.argument, 2)
    assert again.info.retry_policy.maximum_attempts == 0


async def test_a_failed_call_is_tried_again_after_a_timer(stubs):
    task = await start(stubs, task_plan("model"))

    await stubs.answer("call_model", task_plan("model", wait=0.1))
    await stubs.answer("call_model", task_plan())

    await ended(task)
    assert len(await events(task, "timer_fired")) == 1


async def test_a_nudge_cuts_a_backoff_short(stubs):
    task = await start(stubs, task_plan("model", wait=HOUR))
    assert (await event(task, "timer_started")).start_to_fire_timeout.seconds == HOUR

    await task.signal(Task.nudge)

    await stubs.answer("call_model", task_plan())
    await ended(task)


async def test_winding_down_ends_a_backoff_with_no_further_call(stubs):
    task = await start(stubs, task_plan("model", wait=HOUR))
    await event(task, "timer_started")

    await task.signal(Task.wind_down)

    await ended(task)
    assert await scheduled(task) == ["look_at_task"]


async def test_winding_down_finishes_the_turn_and_begins_no_other(stubs):
    task = await start(stubs, task_plan("model"))
    call = await stubs.take("call_model")

    await task.signal(Task.wind_down)
    call.result.set_result(task_plan("tool"))
    await stubs.answer("call_tool", task_plan("tool"))
    await stubs.answer("call_tool", task_plan("model"))

    await ended(task)
    assert await scheduled(task) == ["look_at_task", "call_model", "call_tool", "call_tool"]


async def test_it_returns_on_leaving_the_merge_queue(stubs):
    task = await start(stubs, task_plan("test", merging=True))

    await stubs.answer("run_tests", task_plan("model", merging=False))

    await ended(task)
    assert await scheduled(task) == ["look_at_task", "run_tests"]


async def test_it_returns_when_its_history_is_long(stubs):
    task = await start(stubs, task_plan("model"))

    await stubs.answer("call_model", task_plan("model", history_events=10))

    await ended(task)
    assert await scheduled(task) == ["look_at_task", "call_model"]


async def test_a_step_that_its_host_does_not_take_goes_to_any_host(stubs, monkeypatch):
    monkeypatch.setattr(policies, "_HOST_WAIT", timedelta(seconds=0.1))
    task = await start(stubs, task_plan("tool", host="gone"))

    await stubs.answer("call_tool", task_plan())

    await ended(task)
    queues = [each.task_queue.name for each in await events(task, "activity_task_scheduled")]
    assert queues[1:] == [f"{stubs.queue}@gone", stubs.queue]
