"""The histories that releases wrote replay on today's workflows, and parse as today's models."""

import asyncio
import copy
import json

import pytest
from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python
from temporalio import workflow
from temporalio.api.enums.v1 import EventType, TimeoutType
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from activities.bookkeeping import RunNews, plan_task
from nightcrew.core.limits.spend import Spend
from nightcrew.core.planning.plans import TaskRef
from nightcrew.core.schedules.schedule import ScheduledRun
from nightcrew.core.state.pins import Model, Pins
from tests.histories.reading import recorded, typed_payloads, workflow_type
from tests.support.compatibility import holds
from workflows.doctor import Doctor
from workflows.effect import Effect
from workflows.journal_guard import JournalGuard
from workflows.nightly import Nightly
from workflows.policies import BOOKKEEPING, execute
from workflows.run import Run
from workflows.task import Task

parse = pydantic_data_converter.payload_converter.from_payload

FEATURES = {
    "Run": """
        open_run look_at_run hear_update close_run perform_effect notify
        TIMER_STARTED TIMER_FIRED TIMER_CANCELED UPSERT_WORKFLOW_SEARCH_ATTRIBUTES
        signal:wake signal:approve signal:misspelt update:approve update:reject
        tells:nudge tells:wind_down WORKFLOW_EXECUTION_CANCEL_REQUESTED
        CHILD_WORKFLOW_EXECUTION_TERMINATED CHILD_WORKFLOW_EXECUTION_CANCELED
        CHILD_WORKFLOW_EXECUTION_FAILED WORKFLOW_EXECUTION_CONTINUED_AS_NEW
        WORKFLOW_EXECUTION_COMPLETED WORKFLOW_EXECUTION_FAILED open
        patch:handover patch:task-backoff wait_for_child terminate_stray poll_pull_requests
        signal:answer update:answer""",
    "Task": """
        look_at_task prepare connect call_model compact call_tool join run_tests
        deliver bank sync merge propose TIMER_FIRED TIMER_CANCELED
        signal:nudge signal:wind_down patch:whole-turns host-queue TIMEOUT_TYPE_SCHEDULE_TO_START
        open patch:handover watch_parent""",
    "Effect": "perform_effect watch_parent",
    "Doctor": """
        check_machine check_model check_github check_mcp check_setup check_tests end_checkup
        ACTIVITY_TASK_FAILED WORKFLOW_EXECUTION_CANCELED""",
    "Nightly": "begin_night TIMER_FIRED TemporalScheduledStartTime",
}
"""What the recorded histories must show, for a replay of them to mean much."""


@workflow.defn(name="Task", sandboxed=False)
class TaskThatPlansTwice(Task):
    @workflow.run
    async def run(self, task: TaskRef) -> None:
        await execute(plan_task, BOOKKEEPING, task)
        await super().run(task)


class GuardWithNoJournal(JournalGuard):
    def __init__(self):
        """Only its activities need one."""


def as_json(payload):
    return json.loads(payload.data or "null")


def features(history):
    start, last = history.events[0].workflow_execution_started_event_attributes, history.events[-1]
    yield from start.search_attributes.indexed_fields
    if not EventType.Name(last.event_type).startswith("EVENT_TYPE_WORKFLOW_EXECUTION"):
        yield "open"
    for event in history.events:
        yield (kind := EventType.Name(event.event_type).removeprefix("EVENT_TYPE_"))
        details = getattr(event, event.WhichOneof("attributes"))
        match kind:
            case "ACTIVITY_TASK_SCHEDULED":
                yield details.activity_type.name
                if details.task_queue.name != start.task_queue.name:
                    yield "host-queue"
            case "ACTIVITY_TASK_TIMED_OUT":
                yield TimeoutType.Name(details.failure.timeout_failure_info.timeout_type)
            case "WORKFLOW_EXECUTION_SIGNALED":
                yield f"signal:{details.signal_name}"
            case "SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED":
                yield f"tells:{details.signal_name}"
            case "WORKFLOW_EXECUTION_UPDATE_ACCEPTED":
                yield f"update:{details.accepted_request.input.name}"
            case "MARKER_RECORDED":
                yield f"patch:{json.loads(details.details['patch-data'].payloads[0].data)['id']}"


@pytest.mark.parametrize("type", FEATURES)
def test_the_recorded_histories_take_every_path(type):
    own = (history for history in recorded() if workflow_type(history) == type)
    found = {feature for history in own for feature in features(history)}

    assert set(FEATURES[type].split()) - found == set()


def test_recorded_payloads_parse_with_no_field_lost():
    for history in recorded():
        for payload, type in typed_payloads(history):
            assert holds(to_jsonable_python(parse(payload, type)), as_json(payload))


def replay(task, these):
    """The failure of each history, or None."""

    async def histories():
        for history in these:
            yield history

    async def failures():
        replayer = Replayer(
            workflows=[Run, task, Effect, Doctor, Nightly],
            interceptors=[GuardWithNoJournal()],
            data_converter=pydantic_data_converter,
            workflow_runner=UnsandboxedWorkflowRunner(),
        )
        async with replayer.workflow_replay_iterator(histories()) as results:
            return [result.replay_failure async for result in results]

    return asyncio.run(failures())


def test_recorded_histories_replay():
    assert set(replay(Task, recorded())) == {None}


def test_the_replay_notices_an_unguarded_change():
    failures = list(filter(None, replay(TaskThatPlansTwice, recorded())))

    assert {type(failure) for failure in failures} == {workflow.NondeterminismError}


def with_new_field(value):
    """The JSON of a later release, which has added a field to each model that is not stored."""
    if isinstance(value, tuple):
        return [with_new_field(item) for item in value]
    if not isinstance(value, BaseModel) or isinstance(value, Pins | Model | Spend | ScheduledRun):
        return to_jsonable_python(value)
    return {name: with_new_field(field) for name, field in value} | {"added_later": 1}


def test_a_worker_ignores_the_fields_that_a_newer_one_adds():
    histories = copy.deepcopy(recorded())
    for history in histories:
        for payload, type in typed_payloads(history):
            if isinstance(known := parse(payload, type), BaseModel):
                payload.data = json.dumps(with_new_field(known)).encode()

                assert parse(payload, type) == known

    assert all("added_later" in str(h.events) for h in histories if any(typed_payloads(h)))
    assert set(replay(Task, histories)) == {None}


def test_a_doctor_refuses_a_setting_that_it_does_not_know():
    doctor = next(history for history in recorded() if workflow_type(history) == "Doctor")
    payload, type = next(typed_payloads(doctor))
    newer = as_json(payload)
    newer["pins"]["settings"]["added_later"] = 1

    with pytest.raises(ValidationError, match=r"settings\.added_later"):
        type.model_validate(newer)


def test_a_run_with_no_failures_sends_a_worker_of_0_1_0_only_the_fields_that_it_knows():
    payloads = (found for history in recorded("0.1.0") for found in typed_payloads(history))
    sent = [payload for payload, type in payloads if type is RunNews]

    assert sent
    assert [to_jsonable_python(parse(p, RunNews)) for p in sent] == [as_json(p) for p in sent]
