"""What an operator sees of a worker: a line for each step, and the checks of its health."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import Any

from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from activities.runtime.context import context
from activities.runtime.operator_limits import limits
from nightcrew.core.errors import Unavailable
from nightcrew.core.planning.plans import Step
from nightcrew.service.client import Temporal
from nightcrew.service.worker.health import Check
from nightcrew.workspace.sandbox.sandbox import bubblewrap

_log = logging.getLogger(__name__)


def health_checks(temporal: Temporal, is_polling: Callable[[], bool]) -> dict[str, Check]:
    async def polling() -> None:
        if not is_polling():
            raise Unavailable("It is starting or leaving.")

    checks: dict[str, Check] = {
        "worker": polling,
        "temporal": temporal.has_worker,  # Unlike Temporal's own check, this needs the API key.
        "journal": lambda: asyncio.to_thread(_write_nothing),
        "disk": lambda: asyncio.to_thread(_check_disk),
    }
    if (allowed := limits()) and not allowed.no_sandbox:  # Then no run can do without one.
        checks["sandbox"] = lambda: asyncio.to_thread(bubblewrap)
    return checks


def _write_nothing() -> None:
    with context().journal.write():
        pass


def _check_disk() -> None:
    if trouble := context().home.waiting_for_disk():
        raise Unavailable(trouble)


class StepLog(Interceptor):
    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return next if context().embedded else _Steps(next)  # Nothing rotates a live embedded log.


class _Steps(ActivityInboundInterceptor):
    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        started, result = time.monotonic(), await super().execute_activity(input)
        if input.args and isinstance(step := input.args[0], Step) and result.did:
            about = {"run": step.run, "task": step.task, "step": step.key}
            seconds = round(time.monotonic() - started, 3)
            _log.info("%s: %s", step.run, step.label, extra=about | {"seconds": seconds})
        return result
