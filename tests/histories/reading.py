"""The recorded histories, and the types as which today's code would read their payloads."""

import gzip
import json
from functools import cache
from pathlib import Path

from temporalio import activity, workflow
from temporalio.client import WorkflowHistory

from activities.registry import ACTIVITIES
from workflows.doctor import Doctor
from workflows.effect import Effect
from workflows.nightly import Nightly
from workflows.run import Run
from workflows.task import Task

# The SDK has no public way to ask for the names and types that its decorators found.
_ACTIVITIES = {d.name: d for d in map(activity._Definition.must_from_callable, ACTIVITIES)}
_WORKFLOWS = {
    d.name: d
    for d in map(workflow._Definition.must_from_class, [Run, Task, Effect, Doctor, Nightly])
}


@cache
def recorded(release="*"):
    return [
        WorkflowHistory.from_json(found["id"], found["history"])
        for file in Path(__file__).parent.glob(f"{release}.json.gz")
        for found in json.loads(gzip.decompress(file.read_bytes()))
    ]


def workflow_type(history):
    return history.events[0].workflow_execution_started_event_attributes.workflow_type.name


def typed_payloads(history):
    """The inputs and results of the workflow and its activities, but not the settings of a run."""
    own, scheduled = _WORKFLOWS[workflow_type(history)], {}
    for event in history.events:
        details = getattr(event, kind := event.WhichOneof("attributes"))
        match kind.removesuffix("_event_attributes"):
            case "workflow_execution_started" if own.name != "Run":
                yield from zip(details.input.payloads, own.arg_types, strict=True)
            case "workflow_execution_completed":
                yield from ((payload, own.ret_type) for payload in details.result.payloads)
            case "activity_task_scheduled":
                called = scheduled[event.event_id] = _ACTIVITIES[details.activity_type.name]
                yield from zip(details.input.payloads, called.arg_types, strict=True)
            case "activity_task_completed":
                called = scheduled[details.scheduled_event_id]
                yield from ((payload, called.ret_type) for payload in details.result.payloads)
