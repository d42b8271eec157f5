"""How tasks and effects carry on while `Run` continues as new.

When an execution of `Run` closes, Temporal asks its children to cancel. If it has continued as new,
a child finishes its turn or its effect first. The next execution adopts it: it keeps the child's
slot, and waits for it to close. If the run was terminated, the child stops at once.

A child's workflow id follows from its work, so Temporal never lets two do the same work at once.
"""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, NoReturn

from temporalio import workflow
from temporalio.common import RawValue
from temporalio.exceptions import ApplicationError, WorkflowAlreadyStartedError

from activities.handover import Execution, terminate_stray, wait_for_child, watch_parent
from nightcrew.core.values import TolerantValue, digest
from workflows.policies import BACKGROUND_JOB, BOOKKEEPING, execute
from workflows.waiting import wait_until

_MEMO = "nightcrew-handover"  # With a second input, the SDK would try to parse the settings.


class Handover(TolerantValue):
    """What one execution of `Run` tells the next."""

    tasks: tuple[str, ...] = ()
    effect: bool = False
    failures: dict[str, int] = {}  # noqa: RUF012

    @staticmethod
    def received() -> "Handover":
        return workflow.memo_value(_MEMO, Handover(), type_hint=Handover)

    def continue_as_new(self) -> NoReturn:
        memo = {key: RawValue(value) for key, value in workflow.info().raw_memo.items()}
        workflow.continue_as_new(memo={**memo, _MEMO: self})


def can_hand_over() -> bool:
    """False in an execution that began without it, whose children Temporal would terminate."""
    return workflow.patched("handover")


@dataclass(frozen=True)
class Child:
    """A child workflow of this run. Each method gives a task that is done when the child closes."""

    type: str
    name: str

    async def start(self, argument: object, summary: str) -> asyncio.Task[None]:
        policy = workflow.ParentClosePolicy
        try:
            return await workflow.start_child_workflow(
                self.type,
                argument,
                id=self._id(),
                parent_close_policy=policy.REQUEST_CANCEL if can_hand_over() else policy.TERMINATE,
                static_summary=summary,
            )
        except WorkflowAlreadyStartedError:  # A terminate or a reset has left it behind.
            await execute(terminate_stray, BOOKKEEPING, Execution(workflow_id=self._id()))
            return await self.start(argument, summary)

    def adopt(self) -> asyncio.Task[None]:
        async def wait() -> None:
            child, summary = Execution(workflow_id=self._id()), f"wait for {self.name}"
            if error := await execute(wait_for_child, BACKGROUND_JOB, child, summary=summary):
                raise ApplicationError(error)

        return asyncio.create_task(wait())

    def _id(self) -> str:
        run = workflow.info().workflow_id
        tail = digest(run, self.type) if can_hand_over() else workflow.uuid4().hex[:8]
        return f"{run[:200]}/{self.name}/{tail}"


async def outlive_handover(
    work: Coroutine[Any, Any, None], wind_down: Callable[[], None] = lambda: None
) -> None:
    """Do a child's work. Once asked to cancel, wind it down, for as long as the run goes on."""
    working = asyncio.create_task(work)
    try:
        await asyncio.shield(working)
    except asyncio.CancelledError:
        if not working.done() and (parent := workflow.info().parent) and can_hand_over():
            wind_down()
            run = Execution(workflow_id=parent.workflow_id, run_id=parent.run_id)
            watching = asyncio.create_task(execute(watch_parent, BACKGROUND_JOB, run))
            await wait_until(lambda: working.done() or watching.done())
        working.cancel()
        await working
