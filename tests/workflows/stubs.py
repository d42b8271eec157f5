"""Activities that wait for the test to give their results, and the plans that it can give."""

import asyncio
import json
from collections.abc import Sequence
from dataclasses import dataclass

from temporalio import activity
from temporalio.common import RawValue

from nightcrew.core.planning.plans import RunPlan, Step, TaskPlan

PATIENCE = 30


@dataclass
class Call:
    info: activity.Info
    argument: object
    result: asyncio.Future


class Stubs:
    def __init__(self, client, queue):
        self.client, self.queue = client, queue
        self.calls = []
        """Those that the test has not yet taken, oldest first."""
        self._called = asyncio.Condition()

    @activity.defn(dynamic=True)
    async def activity(self, arguments: Sequence[RawValue]) -> object:
        result = asyncio.get_running_loop().create_future()
        async with self._called:
            self.calls.append(Call(activity.info(), json.loads(arguments[0].payload.data), result))
            self._called.notify_all()
        while not (await asyncio.wait([result], timeout=3))[0]:
            activity.heartbeat()
        return result.result()

    async def start(self, workflow, *arguments):
        return await self.client.start_workflow(
            workflow, args=arguments, id=self.queue, task_queue=self.queue
        )

    async def take(self, name, task=None):
        """The oldest call of that activity, for that task if one is given, once there is one."""

        def found():
            calls = (call for call in self.calls if call.info.activity_type == name)
            return next((c for c in calls if not task or f"/{task}/" in c.info.workflow_id), None)

        async with asyncio.timeout(PATIENCE), self._called:
            self.calls.remove(call := await self._called.wait_for(found))
        return call

    async def answer(self, name, result, task=None):
        """Give the activity's result, or raise it there. Returns the call."""
        call = await self.take(name, task)
        settle = (
            call.result.set_exception if isinstance(result, Exception) else call.result.set_result
        )
        settle(result)
        return call


async def events(handle, kind):
    """The attributes of each event of that kind in the workflow's history so far."""
    field = f"{kind}_event_attributes"
    history = await handle.fetch_history()
    return [getattr(event, field) for event in history.events if event.HasField(field)]


async def event(handle, kind):
    """The first of them, once there is one."""
    field = f"{kind}_event_attributes"
    async with asyncio.timeout(PATIENCE):
        async for found in handle.fetch_history_events(wait_new_event=True):
            if found.HasField(field):
                return getattr(found, field)
    raise AssertionError(f"The workflow ended with no {kind}.")


async def scheduled(handle):
    return [each.activity_type.name for each in await events(handle, "activity_task_scheduled")]


async def ended(handle):
    return await asyncio.wait_for(handle.result(), PATIENCE)


async def start_run(stubs, plan):
    run = await stubs.start("Run")
    await stubs.answer("open_run", "the journal's id")
    await stubs.answer("look_at_run", plan)
    return stubs.client.get_workflow_handle(run.id, run_id=run.result_run_id)


def names_in(call):
    return [signal["name"] for signal in call.argument["signals"]]


async def children(run):
    started = await events(run, "start_child_workflow_execution_initiated")
    return [child.workflow_id.split("/")[1] for child in started]


def task_plan(does=None, host=None, **fields):
    step = does and Step(run="r", task="t", key="k", does=does, label=does, seconds=60, host=host)
    return TaskPlan(step=step, **{"history_events": 1_000} | fields)


def run_plan(**fields):
    """With no fields, that of a run which waits for a person."""
    idle = RunPlan(
        ready=(),
        concurrency=2,
        merging=None,
        effect=None,
        notices=False,
        curfew_in=None,
        finished=False,
        history_events=1_000,
        details="",
    )
    return idle.but(**fields)
