"""What an operator sees of a worker: its health, a line for each step, and why retries happen."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any

from temporalio import activity
from temporalio.exceptions import FailureError
from temporalio.worker import ExecuteActivityInput

from activities.runtime.middleware import Proceed
from activities.runtime.operator_limits import limits
from activities.runtime.this_worker import this_worker
from nightcrew.core.errors import Problem, Unavailable
from nightcrew.core.planning.plans import Step
from nightcrew.core.settings import SandboxSettings
from nightcrew.host.retry_causes import clear_retry_cause, note_retry_cause
from nightcrew.service.client import Temporal
from nightcrew.service.worker.health import Check
from nightcrew.workspace.sandbox.registry import backend_for, for_this_platform

_log = logging.getLogger(__name__)


def health_checks(temporal: Temporal, is_polling: Callable[[], bool]) -> dict[str, Check]:
    async def polling() -> None:
        if not is_polling():
            raise Unavailable("It is starting or shutting down.")

    checks: dict[str, Check] = {
        "worker": polling,
        "temporal": temporal.has_worker,  # Unlike Temporal's own check, this needs the API key.
        "journal": lambda: asyncio.to_thread(_write_nothing),
        "disk": lambda: asyncio.to_thread(_check_disk),
    }
    if (allowed := limits()) and not allowed.no_sandbox:  # Then no run can do without one.
        backend = backend_for(for_this_platform(SandboxSettings()))
        checks["sandbox"] = lambda: asyncio.to_thread(backend.check)
    return checks


def _write_nothing() -> None:
    with this_worker().journal.write():
        pass


def _check_disk() -> None:
    if full := this_worker().home.waiting_for_disk():
        raise Unavailable(full)


async def log_step(input: ExecuteActivityInput, proceed: Proceed) -> Any:
    started, result = time.monotonic(), await proceed()
    # Commands quote the end of the embedded worker's log, where these would bury an error.
    if isinstance(step := input.args[0], Step) and result.did and not this_worker().embedded:
        about = {"run": step.run, "task": step.task, "step": step.key}
        seconds = round(time.monotonic() - started, 3)
        _log.info("%s: %s", step.run, step.label, extra=about | {"seconds": seconds})
    return result


async def track_retry_cause(input: ExecuteActivityInput, proceed: Proceed) -> Any:
    """Let `status` show why Temporal retries one of a run's activities."""
    if not isinstance(run := getattr(input.args[0], "run", input.args[0]), str):
        return await proceed()
    try:
        result = await proceed()
    except FailureError:  # nightcrew raised it on purpose.
        raise
    except Exception as error:
        cause = str(error) if isinstance(error, Problem) else f"{type(error).__name__}: {error}"
        note_retry_cause(this_worker().home, run, cause)
        raise
    if activity.info().attempt > 1:
        clear_retry_cause(this_worker().home, run)
    return result
