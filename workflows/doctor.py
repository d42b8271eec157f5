"""A trial of everything that a run needs, on the worker that would do the work."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, CancelledError

from activities.doctor.machine import check_github, check_machine
from activities.doctor.mcp import check_mcp
from activities.doctor.model import check_model
from activities.doctor.workspace import check_setup, check_tests, end_checkup
from nightcrew.doctor.findings import (
    Checkup,
    Findings,
    Subject,
    distinct_models,
    failed,
    found,
    skipped,
)
from workflows.policies import keep_books

_ONCE = RetryPolicy(maximum_attempts=1)  # A person is waiting, and a model's call costs money.
_HEARTBEAT = timedelta(seconds=15)
_LONGEST = timedelta(days=1)  # Each check keeps to the settings' own timeouts.


@workflow.defn(name="Doctor")
class Doctor:
    def __init__(self) -> None:
        self._findings = Findings()

    @workflow.run
    async def run(self, checkup: Checkup) -> Findings:
        await self._check("worker", check_machine, checkup)
        for model in distinct_models(checkup.pins):
            await self._check("model", check_model, checkup, model)
        if checkup.pins.settings.deliver == "pull-request":
            await self._check("github", check_github, checkup)
        for server in checkup.pins.settings.mcp:
            await self._check("mcp", check_mcp, checkup, server)
        try:
            if self._can_check("setup", after=("worker", "sandbox")):
                await self._check("setup", check_setup, checkup)
            if self._can_check("tests", after=("worker", "sandbox", "setup")):
                await self._check("tests", check_tests, checkup)
        finally:
            await keep_books(end_checkup, checkup.id)
        return self._findings

    @workflow.query
    def findings(self) -> Findings:
        return self._findings

    def _can_check(self, name: Subject, after: tuple[Subject, ...]) -> bool:
        cause = next(filter(self._findings.failed, after), None)
        if cause:
            self._findings += found(skipped(name, f"The {cause} must work first."))
        return cause is None

    async def _check(
        self, name: Subject, activity: Callable[..., Awaitable[Findings]], *arguments: object
    ) -> None:
        if workflow.cancellation_reason() is not None:  # The last check ended before it heard.
            raise asyncio.CancelledError
        try:
            self._findings += await workflow.execute_activity(
                activity,
                args=arguments,
                summary=name,
                start_to_close_timeout=_LONGEST,
                heartbeat_timeout=_HEARTBEAT,
                retry_policy=_ONCE,
                cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
            )
        except ActivityError as error:
            if isinstance(error.cause, CancelledError):
                raise
            fix = "Try again. If it happens again, see the worker's log."
            self._findings += found(failed(name, f"The check broke off: {error.cause}", fix))
