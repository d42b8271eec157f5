"""A trial of everything that a run needs, on the worker that would do the work."""

import asyncio
from collections.abc import Awaitable, Callable

from temporalio import workflow
from temporalio.exceptions import ActivityError, CancelledError

from activities.doctor.machine import check_forge, check_machine
from activities.doctor.mcp import check_mcp
from activities.doctor.model import check_model
from activities.doctor.workspace import check_setup, check_tests, clean_up
from nightcrew.doctor.findings import (
    DoctorInput,
    Findings,
    Subject,
    distinct_models,
    failed,
    found,
    skipped,
)
from workflows.policies import BOOKKEEPING, DOCTOR_CHECK, execute


@workflow.defn(name="Doctor")
class Doctor:
    def __init__(self) -> None:
        self._findings = Findings()

    @workflow.run
    async def run(self, doctor: DoctorInput) -> Findings:
        await self._check("worker", check_machine, doctor)
        for model in distinct_models(doctor.pins):
            await self._check("model", check_model, doctor, model)
        if doctor.pins.settings.deliver == "pull-request":
            await self._check(doctor.pins.settings.forge.kind, check_forge, doctor)
        for server in doctor.pins.settings.mcp:
            await self._check("mcp", check_mcp, doctor, server)
        try:
            if self._can_check("setup", after=("worker", "sandbox")):
                await self._check("setup", check_setup, doctor)
            if self._can_check("tests", after=("worker", "sandbox", "setup")):
                await self._check("tests", check_tests, doctor)
        finally:
            await execute(clean_up, BOOKKEEPING, doctor.id)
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
        if workflow.cancellation_reason() is not None:  # The last check ended before it was told.
            raise asyncio.CancelledError
        try:
            self._findings += await execute(activity, DOCTOR_CHECK, *arguments, summary=name)
        except ActivityError as error:
            if isinstance(error.cause, CancelledError):
                raise
            fix = "Try again. If it happens again, see the worker's log."
            self._findings += found(failed(name, f"The check broke off: {error.cause}", fix))
