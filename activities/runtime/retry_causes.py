"""Showing in `status` why Temporal retries an activity."""

from typing import Any

from temporalio import activity
from temporalio.exceptions import FailureError
from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

from activities.runtime.context import context
from nightcrew.core.errors import Problem
from nightcrew.host.retry_causes import clear_retry_cause, note_retry_cause


class RetryCauses(Interceptor):
    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Noting(next)


class _Noting(ActivityInboundInterceptor):
    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        about = input.args[0] if input.args else None
        if not isinstance(run := getattr(about, "run", about), str):
            return await super().execute_activity(input)
        try:
            result = await super().execute_activity(input)
        except FailureError:  # The harness raised it on purpose.
            raise
        except Exception as error:
            said = str(error) if isinstance(error, Problem) else f"{type(error).__name__}: {error}"
            note_retry_cause(context().home, run, said)
            raise
        if activity.info().attempt > 1:
            clear_retry_cause(context().home, run)
        return result
