"""The nightcrew worker: connect to Temporal, register the workflows and activities, and run.

It has no way to shut down but being killed, which is always safe.
"""

import argparse
import asyncio
import logging
import os
import resource
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

from temporalio.worker import PollerBehaviorSimpleMaximum, Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from activities.context import context
from activities.fleet import keep_clearing, with_host_queue
from activities.liveness import BEAT, Liveness
from activities.registry import ACTIVITIES
from activities.retention import keep_pruning
from nightcrew.core.errors import Problem
from nightcrew.service.client import Temporal, connect_embedded
from nightcrew.service.record import task_queue
from workflows.doctor import Doctor
from workflows.run import Run
from workflows.task import Task

_SLOTS = 400
# Imported afresh for each run, `workflows` would come from disk, and so from any upgrade since.
_PASSED_THROUGH = ("activities", "nightcrew", "pydantic", "workflows")


async def serve(embedded: str | None) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2 * _SLOTS))
    if embedded:
        temporal = Temporal(await connect_embedded(embedded), task_queue(), None)
    else:
        temporal = await Temporal.connect(context().home)
    context().embedded = bool(embedded or temporal.ui)
    liveness = Liveness(context().home)
    restrictions = SandboxRestrictions.default.with_passthrough_modules(*_PASSED_THROUGH)
    worker = Worker(
        temporal.client,
        task_queue=temporal.queue,
        workflows=[Run, Task, Doctor],
        activities=ACTIVITIES,
        interceptors=[liveness],
        workflow_runner=SandboxedWorkflowRunner(restrictions=restrictions),
        max_concurrent_activities=_SLOTS,
        max_heartbeat_throttle_interval=timedelta(seconds=BEAT),
        # Each open poll of a frozen worker swallows one retry for a whole heartbeat timeout.
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
        # A dead worker's workflows would otherwise wait ten seconds for it.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
    )
    logging.info("Working on task queue %s, with the home %s", temporal.queue, context().home.path)
    await asyncio.gather(
        *(each.run() for each in with_host_queue(worker)),
        liveness.fail_attempts_of_dead_workers(temporal.client),
        keep_pruning(),
        keep_clearing(),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--embedded", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger("httpx2").setLevel(logging.WARNING)
    os.environ.update(PYDANTIC_AI_NO_VERSION_CHECK="1", PYDANTIC_AI_NO_BANNER="1")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10 * _SLOTS)), hard))
    try:
        asyncio.run(serve(arguments.embedded))
    except Problem as problem:
        print(f"nightcrew worker: {problem}", file=sys.stderr)
        sys.exit(2)


if __name__ == "__main__":
    main()
