"""Real Temporal servers, for tests/e2e: a home's service, a server of one's own, and histories."""

import base64
import json
import socket
from contextlib import contextmanager
from urllib.parse import unquote

import psutil
from temporalio.client import Client, WorkflowExecutionStatus
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.service import HttpConnectProxyConfig

from nightcrew.host.home import Home
from nightcrew.host.programs import find_program
from nightcrew.service.client import connect_embedded
from nightcrew.service.embedded.open_server import signing_address
from tests.support.cli import wait_for
from tests.support.launcher import forked_worker
from tests.support.paths import ROOT
from tests.support.processes import kill, running, taken_port

WORKER = ROOT / "worker.py"


class Service:
    """A home's embedded service as it is now, started if need be."""

    def __init__(self, cli, **options):
        up = cli.json("up", **options)
        self.address, self.ui = up["address"], up["ui"]
        self.processes = [
            psutil.Process(up[f"{p}_pid"]) for p in ("supervisor", "server", "worker")
        ]
        self.supervisor, self.server, self.worker = self.processes

    @property
    def relay(self):
        """The process that holds the ports."""
        return next(p for p in self.server.parents() if p.ppid() == self.supervisor.pid)


class Workers:
    """Workers for one home, on another home's server. Each starts in a fraction of a second."""

    def __init__(self, cli, stack):
        self._cli, self._stack, self.log = cli, stack, cli.home.with_suffix(".log")
        self.latest = None

    def start(self, **env):
        started = forked_worker(self._cli.home.parent, self._cli.env | env, self.log)
        self.latest = self._stack.enter_context(started)
        return self.latest

    def crash(self, *others):
        """kill -9 the latest worker, with these other processes, and start another."""
        kill(self.latest, *others)
        self.start()

    def crash_with_children(self):
        self.crash(*self.latest.children(recursive=True))


async def connect_as_owner(cli):
    """A client whose commands and queries are obeyed, also where the server is open."""
    address, home = Service(cli).address, Home(cli.home)
    if not (signer := signing_address(home)):
        return await connect_embedded(address)
    proxy = HttpConnectProxyConfig(unquote(signer).replace("//", "", 1))
    return await Client.connect(
        address, http_connect_proxy_config=proxy, data_converter=pydantic_data_converter
    )


def port_of(address):
    return int(address.rpartition(":")[2])


@contextmanager
def temporal_server(cli, *flags, port=0):
    with taken_port(port) as free:
        port = free.getsockname()[1]

    def listens():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    start = ("server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port, *flags)
    quiet = {"TEMPORAL_VERSION_CHECK_DISABLED": "1"}
    program = find_program("temporal")
    with running(cli, *start, "-n", "team", program=program, env=quiet) as server:
        assert any(f":{port}" in line for line in server.stdout)
        wait_for(listens)
        yield f"127.0.0.1:{port}"


async def histories_of(address, run):
    """Every execution of the run and of its tasks, found by the links between them."""
    client = await connect_embedded(address)
    await client.get_workflow_handle(run).result()
    runs, children, run_id = [], [], None
    while run_id != "":
        runs.append(await client.get_workflow_handle(run, run_id=run_id).fetch_history())
        started = runs[-1].events[0].workflow_execution_started_event_attributes
        run_id = started.continued_execution_run_id
        for event in runs[-1].events:
            child = event.child_workflow_execution_started_event_attributes.workflow_execution
            if child.workflow_id:
                child = client.get_workflow_handle(child.workflow_id, run_id=child.run_id)
                assert (await child.describe()).status == WorkflowExecutionStatus.COMPLETED
                children.append(await child.fetch_history())
    return runs, children


def payloads_of(history):
    found = []

    def collect(node):
        if "metadata" in node and "data" in node:
            found.append(base64.b64decode(node["data"]))
        return node

    json.loads(history.to_json(), object_hook=collect)
    return found
