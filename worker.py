"""The nightcrew worker: connect to Temporal, register the workflows and activities, and run.

On SIGTERM it leaves its work to other workers. Killing it is always safe too.
"""

import gc

if __name__ == "__main__":
    gc.disable()  # Collections would take a tenth of the time of the imports.

import asyncio
import logging
import os
import resource
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import NoReturn

from temporalio.worker import PollerBehaviorSimpleMaximum, Worker
from temporalio.worker.workflow_sandbox import SandboxedWorkflowRunner, SandboxRestrictions

from activities.doctor.operator_limits import limit_doctor
from activities.registry import ACTIVITIES
from activities.runtime.background import background_loops
from activities.runtime.deployment import Deployment
from activities.runtime.liveness import HEARTBEAT, Liveness
from activities.runtime.middleware import Middleware
from activities.runtime.monitoring import health_checks, log_step, track_retry_cause
from activities.runtime.operator_limits import limits
from activities.runtime.shutdown import GRACE, GracefulShutdown
from activities.runtime.signature_guard import check_signatures
from activities.runtime.this_worker import this_worker
from nightcrew.core.errors import Problem
from nightcrew.core.planning.plans import host_queue
from nightcrew.host.platform import MACOS
from nightcrew.service.client import Temporal, connect_embedded
from nightcrew.service.deploys.build import this_build
from nightcrew.service.embedded import standby
from nightcrew.service.embedded.record import task_queue
from nightcrew.service.worker import options
from nightcrew.service.worker.health import Health
from nightcrew.service.worker.logs import log_to_stderr
from nightcrew.service.worker.open_address import check_not_open
from nightcrew.service.worker.telemetry import start_telemetry
from workflows.doctor import Doctor
from workflows.effect import Effect
from workflows.journal_guard import JournalGuard
from workflows.nightly import Nightly
from workflows.query_guard import QueryGuard
from workflows.run import Run
from workflows.signal_metadata import ListSignals
from workflows.task import Task
from workflows.versioned_task import PinnedTask

_SLOTS = 400
_YOUNG_OBJECTS = 20_000
_SWITCH = 0.0005
"""A thread that holds the journal's lock waits this long for the GIL after each statement."""
# Imported afresh for each run, `workflows` would come from disk, and so from any upgrade since.
_PASSED_THROUGH = ("activities", "nightcrew", "pydantic", "workflows")
_log = logging.getLogger("worker")


async def serve(embedded: str | None) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(2 * _SLOTS))
    limits()  # A mistake in them must end the worker before it takes any work.
    health = options.take_address("health")
    start_telemetry(options.take_address("metrics"))
    home = this_worker().home
    if embedded:
        temporal = Temporal(await connect_embedded(embedded, home), task_queue(), None)
    else:
        temporal = await Temporal.connect(home)
        await temporal.check_namespace()
        if MACOS and not temporal.ui:
            check_not_open(temporal.client.service_client.config)
    this_worker().embedded = bool(embedded or temporal.ui)
    liveness, shutdown = Liveness(home), GracefulShutdown()
    deployment = Deployment(temporal, embedded=this_worker().embedded)
    restrictions = SandboxRestrictions.default.with_passthrough_modules(*_PASSED_THROUGH)
    worker = Worker(
        temporal.client,
        task_queue=temporal.queue,
        workflows=[Run, PinnedTask if deployment.config else Task, Effect, Doctor, Nightly],
        activities=ACTIVITIES,
        interceptors=[
            JournalGuard(),
            ListSignals(),
            QueryGuard(),
            Middleware(check_signatures),
            Middleware(liveness.around_activity),
            Middleware(shutdown.around_activity),
            Middleware(log_step),
            Middleware(limit_doctor),
            Middleware(track_retry_cause),
        ],
        deployment_config=deployment.config,
        # The default hashes every imported module, which a restart would wait for.
        build_id=None if deployment.config else this_build().id,
        workflow_runner=SandboxedWorkflowRunner(restrictions=restrictions),
        max_concurrent_activities=_SLOTS,
        max_heartbeat_throttle_interval=timedelta(seconds=HEARTBEAT),
        graceful_shutdown_timeout=GRACE,
        # Each open poll of a frozen worker swallows one retry for a whole heartbeat timeout.
        activity_task_poller_behavior=PollerBehaviorSimpleMaximum(1),
        # A dead worker's workflows would otherwise wait ten seconds for it.
        sticky_queue_schedule_to_start_timeout=timedelta(seconds=1),
    )

    def is_polling() -> bool:
        return worker.is_running and not shutdown.has_begun()

    if health:
        Health(health_checks(temporal, is_polling)).serve(health)
    _log.info("Working on task queue %s, with the home %s", temporal.queue, home.path)
    loops = [
        deployment.run(until=shutdown.has_begun),
        liveness.fail_attempts_of_dead_workers(temporal.client),
        *background_loops(temporal),
    ]
    await shutdown.run(_with_host_queue(worker), loops)


def _with_host_queue(worker: Worker) -> list[Worker]:
    """Where hosts share the journal, a second worker takes the steps sent to this host alone."""
    if (host := this_worker().host) is None:
        return [worker]
    config = worker.config()
    config.update({"task_queue": host_queue(worker.task_queue, host), "workflows": []})
    _log.info("This is the host %s, on the journal %s", host, this_worker().home.journal)
    return [worker, Worker(**config)]


def main() -> NoReturn:
    embedded = options.take_flags(__doc__)
    os.environ.update(PYDANTIC_AI_NO_VERSION_CHECK="1", PYDANTIC_AI_NO_BANNER="1")
    if embedded == standby.FROM_STDIN:
        embedded = standby.wait_for_promotion()
    gc.freeze()  # Or each full collection would walk all that the imports made.
    gc.set_threshold(_YOUNG_OBJECTS)
    gc.enable()
    sys.setswitchinterval(_SWITCH)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10 * _SLOTS)), hard))
    code = 0
    try:
        log_to_stderr(as_json=options.logs_json(embedded=bool(embedded)))
        asyncio.new_event_loop().run_until_complete(serve(embedded))
    except Problem as problem:
        _log.error("%s", problem)
        code = 2
    except Exception:
        _log.exception("The worker failed")
        code = 1
    sys.stderr.flush()
    os._exit(code)  # An orderly exit would wait for threads that may never end.


if __name__ == "__main__":
    main()
