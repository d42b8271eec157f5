"""Passing the owner's calls on to an open server, with a signature on each that needs one.

Only the owner can open the socket that leads here, so their client needs no key. A payload codec
would not do: it is told neither the name nor the run, and never sees a signal with no payload.
"""

import asyncio
import re
import socket
from functools import partial
from pathlib import Path

from temporalio.api.common.v1 import Payloads
from temporalio.api.operatorservice import v1 as operator
from temporalio.api.workflowservice import v1 as api
from temporalio.service import (
    ConnectConfig,
    HttpConnectProxyConfig,
    RPCError,
    RPCStatusCode,
    ServiceClient,
)

from nightcrew.core.approvals.commands import WAKE
from nightcrew.host.platform import socket_path
from nightcrew.service.embedded import grpc_server
from nightcrew.service.embedded.signatures import QUERY_HEADER, Key
from nightcrew.service.worker.telemetry import runtime

_NO_COMMANDS = (WAKE, "nudge", "wind_down")
_QUERY_SECONDS = 60


def serve(caller: socket.socket, key: Key, relay: Path) -> None:
    """`relay` is the socket that leads to the server."""

    async def run(address: str) -> None:
        proxy = HttpConnectProxyConfig(f"unix:{address}")
        config = ConnectConfig(
            "127.0.0.1:7233", http_connect_proxy_config=proxy, lazy=True, runtime=runtime()
        )
        server = await ServiceClient.connect(config)
        await grpc_server.serve(caller, partial(_answer, server, key))

    with socket_path(relay) as address:
        asyncio.run(run(address))


async def _answer(server: ServiceClient, key: Key, path: str, body: bytes) -> bytes:
    name, _, method = path.rpartition("/")
    operates = name.endswith(".OperatorService")
    service = server.operator_service if operates else server.workflow_service
    if not (call := getattr(service, re.sub(r"\B(?=[A-Z])", "_", method).lower(), None)):
        raise RPCError(f"nightcrew does not pass on {path}.", RPCStatusCode.UNIMPLEMENTED, b"")
    request = getattr(operator if operates else api, f"{method}Request").FromString(body)
    if stop := await _cancel_as_stop(server, request):
        call, request = server.workflow_service.signal_workflow_execution, stop
    _sign(key, request)
    reply: bytes = (await call(request)).SerializeToString()
    return b"" if stop else reply


async def _cancel_as_stop(
    server: ServiceClient, request: object
) -> api.SignalWorkflowExecutionRequest | None:
    """A workflow is not shown who cancelled it, so a `Run` is sent the signal that this means."""
    if not isinstance(request, api.RequestCancelWorkflowExecutionRequest):
        return None
    namespace, execution = request.namespace, request.workflow_execution
    described = await server.workflow_service.describe_workflow_execution(
        api.DescribeWorkflowExecutionRequest(namespace=namespace, execution=execution)
    )
    if described.workflow_execution_info.type.name != "Run":
        return None
    stop = api.SignalWorkflowExecutionRequest(
        namespace=namespace, workflow_execution=execution, signal_name="stop"
    )
    stop.input.payloads.add(data=b'{"by": "temporal workflow cancel"}')
    return stop


def _sign(key: Key, request: object) -> None:
    def command(payloads: Payloads, run: str, name: str) -> None:
        if name not in _NO_COMMANDS:
            _envelop(key, payloads, "command", run, name)

    match request:
        case api.SignalWorkflowExecutionRequest():
            command(request.input, request.workflow_execution.workflow_id, request.signal_name)
        case api.SignalWithStartWorkflowExecutionRequest():
            command(request.signal_input, request.workflow_id, request.signal_name)
            _sign_start(key, request)
        case api.UpdateWorkflowExecutionRequest():
            update = request.request.input
            command(update.args, request.workflow_execution.workflow_id, update.name)
        case api.StartWorkflowExecutionRequest():
            _sign_start(key, request)
        case api.ExecuteMultiOperationRequest():
            for operation in request.operations:
                _sign(key, getattr(operation, str(operation.WhichOneof("operation"))))
        case api.QueryWorkflowRequest():
            signature = key.sign("query", request.execution.workflow_id, seconds=_QUERY_SECONDS)
            request.query.header.fields[QUERY_HEADER].data = signature.encode()
        case _:
            pass


def _sign_start(
    key: Key, start: api.StartWorkflowExecutionRequest | api.SignalWithStartWorkflowExecutionRequest
) -> None:
    if start.workflow_type.name == "Run" and start.input.payloads:
        _envelop(key, start.input, "start", start.workflow_id)


def _envelop(key: Key, payloads: Payloads, *subject: str) -> None:
    payload = payloads.payloads[0] if payloads.payloads else payloads.payloads.add()
    payload.data = key.envelope(payload.data.decode(errors="replace") or "null", *subject).encode()
    payload.metadata["encoding"] = b"json/plain"
