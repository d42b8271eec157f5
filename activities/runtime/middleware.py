"""A Temporal interceptor made from one function, which runs around every activity."""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from temporalio.worker import ActivityInboundInterceptor, ExecuteActivityInput, Interceptor

Proceed = Callable[[], Awaitable[Any]]
"""Runs the activity, through the interceptors that remain."""
Around = Callable[[ExecuteActivityInput, Proceed], Awaitable[Any]]


class Middleware(Interceptor):
    def __init__(self, around: Around) -> None:
        self._around = around

    def intercept_activity(self, next: ActivityInboundInterceptor) -> ActivityInboundInterceptor:
        return _Inbound(next, self._around)


class _Inbound(ActivityInboundInterceptor):
    def __init__(self, next: ActivityInboundInterceptor, around: Around) -> None:
        super().__init__(next)
        self._around = around

    async def execute_activity(self, input: ExecuteActivityInput) -> Any:
        return await self._around(input, partial(super().execute_activity, input))
