"""The timeout and retry policy of each kind of activity.

There are two levels of retry.

Temporal retries an activity that could not record a result, because its worker died or the journal
was out of reach. It does so without limit, since a limit would turn crashes into failures.

A call that fails is not retried by Temporal, whose history keeps no failed attempt: failed attempts
cost money, so each must be on the bill. The activity records the failure in the journal and returns
a plan as usual. `nightcrew.core.planning.failures` decides what that plan says:

    an outage, a timeout, a rate limit   the same step again, after a backoff (`plan.wait`)
    a subscription's usage limit         the same step again, once the limit has reset
    the context is too long              `compact`, and then the same turn
    a bad key, or no credit left         no step: a request is opened, and `Run` waits for a person
    it would fail in the same way again  no step: the task goes on the shelf
    the retries are used up              the same

So the limits that a user meets are the settings `[timeouts]` and `[retry]`, whose defaults are in
`nightcrew.core.settings.limits`. The policies below are only Temporal's backstop for those.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

from temporalio import workflow
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError
from temporalio.exceptions import TimeoutError as TimedOut
from temporalio.workflow import ActivityCancellationType

from nightcrew.core.planning.plans import Step, TaskPlan, host_queue

Result = TypeVar("Result")

UNTIL_RECORDED = RetryPolicy(
    initial_interval=timedelta(seconds=0.2), maximum_interval=timedelta(seconds=5)
)
ONCE = RetryPolicy(maximum_attempts=1)
_HEARTBEAT = timedelta(seconds=15)  # Long enough for healthy work to sit out a server's restart.
_HOST_WAIT = timedelta(seconds=10)  # Long enough for a worker that was killed to be restarted.


@dataclass(frozen=True)
class Policy:
    margin: timedelta
    """Start-to-close is this plus `Step.seconds`, the sum of the `[timeouts]` that apply."""
    retry: RetryPolicy
    cancellation: ActivityCancellationType = ActivityCancellationType.TRY_CANCEL


SETUP = Policy(margin=timedelta(minutes=30), retry=UNTIL_RECORDED)
"""Limited by `timeouts.setup` and `timeouts.test`. The margin is for cloning and copying."""

MODEL_CALL = Policy(margin=timedelta(minutes=30), retry=UNTIL_RECORDED)
"""Limited by `timeouts.model`. A reply that was paid for is held until the journal can take it."""

TOOL_CALL = Policy(margin=timedelta(minutes=30), retry=UNTIL_RECORDED)
"""Limited by `timeouts.turn`. A retry first restores the files, so no edit is made twice."""

TESTS = Policy(margin=timedelta(minutes=30), retry=UNTIL_RECORDED)
"""Limited by `timeouts.test` for each run of the suite that a submission may need."""

DELIVERY = Policy(margin=timedelta(minutes=30), retry=UNTIL_RECORDED)
"""For git and the forge. A retry first asks what is already there, so nothing is done twice."""

BOOKKEEPING = Policy(margin=timedelta(minutes=30), retry=UNTIL_RECORDED)
"""Reading and writing the journal."""

BACKGROUND_JOB = Policy(margin=timedelta(days=1, minutes=30), retry=UNTIL_RECORDED)
"""An effect, a notification or a poll. An effect that was cut off is never run again blind."""

DOCTOR_CHECK = Policy(
    margin=timedelta(days=1),
    retry=ONCE,
    cancellation=ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
)
"""Not retried, since a person is waiting and a model's call costs money."""


async def execute(
    activity: Callable[..., Awaitable[Result]],
    policy: Policy,
    *arguments: object,
    summary: str | None = None,
    seconds: float = 0,
    host: str | None = None,
) -> Result:
    return await workflow.execute_activity(
        activity,
        args=arguments,
        summary=summary or activity.__name__.replace("_", " "),
        task_queue=host and host_queue(workflow.info().task_queue, host),
        schedule_to_start_timeout=_HOST_WAIT if host else None,
        start_to_close_timeout=timedelta(seconds=seconds) + policy.margin,
        heartbeat_timeout=_HEARTBEAT,
        retry_policy=policy.retry,
        cancellation_type=policy.cancellation,
    )


async def execute_step(
    activity: Callable[[Step], Awaitable[TaskPlan]], policy: Policy, step: Step
) -> TaskPlan:
    """On the host that has the task's workspace or, if that host does not take it, on any."""

    async def on(host: str | None) -> TaskPlan:
        return await execute(
            activity, policy, step, summary=step.label, seconds=step.seconds, host=host
        )

    if step.host:
        try:
            return await on(step.host)
        except ActivityError as error:
            if not isinstance(error.cause, TimedOut):
                raise
    return await on(None)
