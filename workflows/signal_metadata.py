"""Listing the signals of `Run` by name in its metadata, for the `temporal` CLI and the web UI.

`Run` takes every signal in one dynamic handler, which has no name to list. A handler for each name
would drop a payload that it cannot decode, and fail on a second one.
"""

from typing import Any

from temporalio import worker, workflow
from temporalio.api.sdk.v1 import WorkflowMetadata
from temporalio.common import RawValue
from temporalio.converter import PayloadConverter

from nightcrew.core.approvals.commands import COMMANDS, WAKE

_METADATA = "__temporal_workflow_metadata"


def describe(name: str) -> str:
    command = COMMANDS[name]
    fields = sorted(command.model_fields.items(), key=lambda item: item[0] in ("by", "key"))
    keys = ", ".join(key + "?" * (not field.is_required()) for key, field in fields)
    return f"{command.__doc__} Payload: {{{keys}}}"


class ListSignals(worker.Interceptor):
    def workflow_interceptor_class(
        self, input: worker.WorkflowInterceptorClassInput
    ) -> type[worker.WorkflowInboundInterceptor]:
        return _Metadata


class _Metadata(worker.WorkflowInboundInterceptor):
    async def handle_query(self, input: worker.HandleQueryInput) -> Any:
        answer = await super().handle_query(input)
        if input.query != _METADATA or workflow.info().workflow_type != "Run":
            return answer
        metadata = PayloadConverter.default.from_payload(answer.payload, WorkflowMetadata)
        signals = {name: describe(name) for name in COMMANDS}
        signals[WAKE] = "Read the journal again. No payload."
        del metadata.definition.signal_definitions[:]
        for name, description in sorted(signals.items()):
            metadata.definition.signal_definitions.add(name=name, description=description)
        return RawValue(PayloadConverter.default.to_payload(metadata))
