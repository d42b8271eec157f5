"""Making sure that a run is worked only by workers that have its journal.

A workflow learns the journal's id from its memo, or else from the worker that opened it, and passes
it on in a header. Headers are no part of a replay, so the workflows need not know of this.
"""

import asyncio
from collections.abc import Mapping
from datetime import timedelta
from functools import partial
from typing import Any, NoReturn

from temporalio import activity, worker, workflow
from temporalio.api.common.v1 import Payload
from temporalio.exceptions import ApplicationError

from activities.bookkeeping import open_run
from activities.runtime.middleware import Middleware, Proceed
from activities.runtime.this_worker import this_worker
from nightcrew.service.client import JOURNAL

_TRIES_TO_OPEN = 10  # A worker that has the journal may take the next one.


class JournalGuard(Middleware):
    def __init__(self) -> None:
        super().__init__(partial(_check_journal, this_worker().journal.id))

    def workflow_interceptor_class(self, input: object) -> type[worker.WorkflowInboundInterceptor]:
        return _Start


def _journal_in(headers: Mapping[str, Payload]) -> str | None:
    return headers[JOURNAL].data.decode() if JOURNAL in headers else None


def _mismatch(workflow_id: str | None, theirs: str | None) -> str:
    return (
        f"`{workflow_id}` belongs to another journal ({theirs}) than this worker's, "
        f"{this_worker().home.journal} ({this_worker().journal.id}). Give every worker on the task "
        "queue the NIGHTCREW_JOURNAL, or the NIGHTCREW_HOME, of the command that started the run."
    )


async def _check_journal(ours: str, input: worker.ExecuteActivityInput, proceed: Proceed) -> Any:
    theirs, info = _journal_in(input.headers), activity.info()
    if theirs in (None, ours):
        return await proceed()
    raise ApplicationError(
        _mismatch(info.workflow_id, theirs),
        type="OtherJournal",
        non_retryable=input.fn is open_run and info.attempt >= _TRIES_TO_OPEN,
        next_retry_delay=timedelta(seconds=0.2) if info.attempt < _TRIES_TO_OPEN else None,
    )


class _Start(worker.WorkflowInboundInterceptor):
    def init(self, outbound: worker.WorkflowOutboundInterceptor) -> None:
        self._carry = _Carry(outbound)
        super().init(self._carry)

    async def handle_query(self, input: worker.HandleQueryInput) -> Any:
        """Our queries read this worker's journal, which may have another run of the same name."""
        built_in = input.query.startswith("__")
        if not built_in and self._carry.journal not in (None, this_worker().journal.id):
            raise ApplicationError(_mismatch(workflow.info().workflow_id, self._carry.journal))
        return await super().handle_query(input)


class _Carry(worker.WorkflowOutboundInterceptor):
    _opened_in: str | None = None

    @property
    def journal(self) -> str | None:
        given = _journal_in(workflow.info().headers) or workflow.memo_value(JOURNAL, None)
        return given or self._opened_in

    def start_activity(self, input: worker.StartActivityInput) -> workflow.ActivityHandle[Any]:
        input.headers = self._with_journal(input.headers)
        handle = super().start_activity(input)
        if input.activity == "open_run":
            handle.add_done_callback(self._learn)
        return handle

    async def start_child_workflow(
        self, input: worker.StartChildWorkflowInput
    ) -> workflow.ChildWorkflowHandle[Any, Any]:
        input.headers = self._with_journal(input.headers)
        return await super().start_child_workflow(input)

    def continue_as_new(self, input: worker.ContinueAsNewInput) -> NoReturn:
        input.headers = self._with_journal(input.headers)
        super().continue_as_new(input)

    def _learn(self, opening: asyncio.Future[str]) -> None:
        if not opening.cancelled() and not opening.exception():
            self._opened_in = opening.result()

    def _with_journal(self, headers: Mapping[str, Payload]) -> Mapping[str, Payload]:
        id = self.journal
        return {**headers, JOURNAL: Payload(data=id.encode())} if id else headers
