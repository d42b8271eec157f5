"""Connecting to Temporal, and reaching the `Run` workflow by its public names."""

import asyncio
import shlex
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any

from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest, DescribeTaskQueueRequest
from temporalio.client import Client, WorkflowExecutionStatus, WorkflowFailureError
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.envconfig import ClientConfig
from temporalio.service import HttpConnectProxyConfig, RPCError, RPCStatusCode

from nightcrew.core.approvals.commands import WAKE
from nightcrew.core.errors import Unavailable
from nightcrew.core.text import one_line
from nightcrew.host.home import Home
from nightcrew.service.embedded import control
from nightcrew.service.embedded.open_server import is_signing_address
from nightcrew.service.embedded.record import read_record, socket_address, task_queue
from nightcrew.service.embedded.relay import SOCKET
from nightcrew.service.worker.telemetry import runtime

JOURNAL = "nightcrew-journal"
"""The memo, and the header, that hold the id of the journal which a run is in."""
_CONNECT_WAIT = 15
_RPC_TIMEOUT = timedelta(seconds=10)
_addresses = ExitStack()


class IdTaken(Unavailable):
    """The workflow of that name belongs to another journal."""


@contextmanager
def rpc_errors(prefix: str, *, missing_ok: bool = False) -> Iterator[None]:
    """Raise a failed call to Temporal as `Unavailable`."""
    try:
        yield
    except RPCError as error:
        if not (missing_ok and error.status == RPCStatusCode.NOT_FOUND):
            raise Unavailable(f"{prefix}: {error.message}") from None


def external_address(home: Home) -> str | None:
    """The server that Temporal's own settings name, unless that is this home's embedded one."""
    try:
        address = ClientConfig.load_client_connect_config().get("target_host")
    except Exception as error:
        raise Unavailable(f"Temporal's connection settings cannot be used: {error}") from None
    record = read_record(home)
    ours = (record.address, f"localhost:{record.port}") if record and record.supervisor else ()
    return (
        address if address and not (address in ours or is_signing_address(home, address)) else None
    )


async def connect_embedded(address: str, home: Home | None = None) -> Client:
    """With `home`, it uses the relay's unix socket, since another program may take the port."""
    proxy = None
    if home and (record := read_record(home)) and record.relay:  # Release 0.1.0 has no relay.
        proxy = HttpConnectProxyConfig(f"unix:{_relay_socket(home.path)}")
    return await _connect(target_host=address, http_connect_proxy_config=proxy)


async def _connect(**config: Any) -> Client:
    return await Client.connect(**config, data_converter=pydantic_data_converter, runtime=runtime())


@cache
def _relay_socket(home: Path) -> str:
    """A client may connect again at any time, so the address must stay valid."""
    return _addresses.enter_context(socket_address(Home(home), SOCKET))


@dataclass(frozen=True)
class Temporal:
    client: Client
    queue: str
    ui: str | None

    @classmethod
    async def connect(cls, home: Home) -> "Temporal":
        """Starts the embedded service if that is the one to use."""
        address = external_address(home)
        try:
            if address is None:
                service = await asyncio.to_thread(control.up, home)
                return cls(await connect_embedded(service.address, home), service.queue, service.ui)
            connecting = _connect(**ClientConfig.load_client_connect_config())
            return cls(await asyncio.wait_for(connecting, _CONNECT_WAIT), task_queue(), None)
        except (RuntimeError, TimeoutError) as error:
            where = f"{address} (TEMPORAL_ADDRESS)" if address else "the embedded service"
            cause = one_line(str(error), 400) or f"no answer within {_CONNECT_WAIT} seconds"
            hint = "\nCheck the address, the TLS settings and TEMPORAL_API_KEY." if address else ""
            raise Unavailable(f"Cannot reach Temporal at {where}: {cause}{hint}") from None

    @property
    def address(self) -> str:
        return self.client.service_client.config.target_host

    async def check_namespace(self) -> None:
        request = DescribeNamespaceRequest(namespace=self.client.namespace)
        try:
            await self.client.workflow_service.describe_namespace(request, timeout=_RPC_TIMEOUT)
        except RPCError as error:
            raise Unavailable(
                f"Temporal at {self.address} will not serve the namespace `{request.namespace}`: "
                f"{error.message}\nCheck TEMPORAL_NAMESPACE and TEMPORAL_API_KEY."
            ) from None

    async def wake(self, run: str, journal: str) -> None:
        """Tell the run that its journal has changed. If it has no workflow, one is started."""
        with rpc_errors(f"Temporal would not take run {run}"):
            handle = await self.client.start_workflow(
                "Run", id=run, task_queue=self.queue, start_signal=WAKE, memo={JOURNAL: journal}
            )
            theirs = await (await handle.describe()).memo_value(JOURNAL, journal)
        if theirs != journal:
            raise IdTaken(
                f"Temporal's workflow `{run}` belongs to another journal ({theirs}) than this one "
                f"({journal}). Choose another --id or, if that journal is gone, end the workflow: "
                f"temporal workflow terminate --address {self.address} -w {shlex.quote(run)}"
            )

    async def state_of(self, run: str) -> WorkflowExecutionStatus | None:
        """None if this server does not know the run."""
        with rpc_errors("Temporal does not answer", missing_ok=True):
            handle = self.client.get_workflow_handle(run)
            return (await handle.describe(rpc_timeout=_RPC_TIMEOUT)).status
        return None

    async def failure_of(self, run: str) -> str:
        """Why a workflow that has closed did not complete."""
        try:
            with rpc_errors("Temporal does not answer"):
                await self.client.get_workflow_handle(run).result()
        except WorkflowFailureError as error:
            return str(error.cause)
        return "it has completed"

    async def has_worker(self) -> bool:
        request = DescribeTaskQueueRequest(
            namespace=self.client.namespace, task_queue=TaskQueue(name=self.queue)
        )
        return bool((await self.client.workflow_service.describe_task_queue(request)).pollers)
