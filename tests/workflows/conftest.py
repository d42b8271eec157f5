"""The real workflows on a real Temporal server, with the test in the place of their activities.

Only those that wait for another workflow, or end one, are real.
"""

import os
import uuid

import pytest_asyncio
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.testing import WorkflowEnvironment
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from activities.handover import terminate_stray, wait_for_child, watch_parent
from nightcrew.host.programs import find_program
from nightcrew.service.embedded.server import TUNING
from tests.workflows.stubs import Stubs
from workflows.effect import Effect
from workflows.nightly import Nightly
from workflows.run import Run
from workflows.task import Task


@pytest_asyncio.fixture(scope="package")
async def client():
    os.environ["TEMPORAL_VERSION_CHECK_DISABLED"] = "1"
    tuning = [f"--dynamic-config-value={key}={value}" for key, value in TUNING.items()]
    async with await WorkflowEnvironment.start_local(
        dev_server_existing_path=str(find_program("temporal")),
        dev_server_extra_args=tuning,
        dev_server_log_level="error",
        data_converter=pydantic_data_converter,
    ) as server:
        yield server.client


@pytest_asyncio.fixture
async def stubs(client):
    stubs = Stubs(client, queue=uuid.uuid4().hex)
    async with Worker(
        client,
        task_queue=stubs.queue,
        workflows=[Run, Task, Effect, Nightly],
        activities=[stubs.activity, wait_for_child, watch_parent, terminate_stray],
        workflow_runner=UnsandboxedWorkflowRunner(),
        build_id="test",  # The default hashes every imported module.
    ):
        yield stubs
