"""A run: it schedules the tasks, and is the only workflow that waits for people."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.exceptions import ActivityError, ApplicationError, ChildWorkflowError, FailureError

from activities.runs import Look, Opening, Signal, close_run, current_status, look_at_run, open_run
from nightcrew.core.settings import MAX_SETTINGS_BYTES
from nightcrew.core.steps import RunPicture, TaskRef
from nightcrew.core.words import WAKE
from nightcrew.views.status import RunView
from workflows.policies import history_is_long, keep_books, until
from workflows.task import Task

_NOTHING = RawValue(Payload())  # With `RawValue | None`, the converter would parse the payload.
_LONGEST_SIGNAL = 150_000
_SIGNALS_AT_ONCE = 5  # So that they fit in one payload.


@workflow.defn(name="Run")
class Run:
    def __init__(self) -> None:
        self._id = workflow.info().workflow_id
        self._signals: list[Signal] = []
        self._received = 0
        self._news = False
        self._stints: dict[str, workflow.ChildWorkflowHandle[Task, None]] = {}

    @workflow.run
    async def run(self, settings: RawValue = _NOTHING) -> RunView:
        await self._open(settings)
        while True:
            picture = await self._look()
            if picture.finished and not self._stints:
                status = await keep_books(close_run, self._id)
                if not self._has_word():
                    return status
            elif history_is_long(picture.history_events) and not picture.finished:
                await self._start_afresh()
            else:
                await self._start_stints(picture)
                await until(self._something_happened, picture.curfew_in)

    @workflow.signal(dynamic=True)
    def signal(self, name: str, arguments: Sequence[RawValue]) -> None:
        """Takes any name and payload: a typed handler would drop a wrong one without a trace."""
        self._news = True
        if name != WAKE:
            self._received += 1
            payload = _text(arguments[0])[:_LONGEST_SIGNAL] if arguments else None
            key = f"{workflow.info().run_id}/{self._received}"
            self._signals.append(Signal(name=name[:200], payload=payload, key=key))

    @workflow.query
    def status(self) -> RunView:
        # A query is never replayed, so it may read the journal, and is as fresh as the CLI.
        with workflow.unsafe.sandbox_unrestricted():
            return current_status(self._id)

    async def _open(self, settings: RawValue) -> None:
        if len(settings.payload.data) > MAX_SETTINGS_BYTES:
            raise ApplicationError(f"The input is over the limit of {MAX_SETTINGS_BYTES:,} bytes.")
        try:
            await keep_books(open_run, Opening(run=self._id, input=_text(settings)))
        except ActivityError as error:
            raise error.cause or error from None

    async def _look(self) -> RunPicture:
        """Journal the signals, then learn what should be at work."""
        for task in [task for task, stint in self._stints.items() if stint.done()]:
            with suppress(ChildWorkflowError):  # Someone ended it, and the next one carries on.
                await self._stints.pop(task)
        had_news, self._news = self._news, False
        signals = self._signals[:_SIGNALS_AT_ONCE]
        del self._signals[:_SIGNALS_AT_ONCE]
        picture = await keep_books(look_at_run, Look(run=self._id, signals=tuple(signals)))
        workflow.set_current_details(picture.details)
        if had_news or not self._stints.keys() <= set(picture.ready):
            await self._tell_stints(Task.nudge)
        return picture

    async def _start_stints(self, picture: RunPicture) -> None:
        for task in picture.ready:
            if task not in self._stints and len(self._stints) < picture.concurrency:
                self._stints[task] = await workflow.start_child_workflow(
                    Task.run,
                    TaskRef(run=self._id, task=task),
                    id=f"{self._id[:200]}/{task}/{workflow.uuid4().hex[:8]}",
                    static_summary=task,
                )

    async def _start_afresh(self) -> None:
        """Continue as new, which would end live stints and forget signals not yet journalled."""
        await self._tell_stints(Task.wind_down)
        while self._stints or self._signals:
            await until(self._something_happened, None)
            await self._look()
        workflow.continue_as_new()

    async def _tell_stints(self, signal: Callable[[Task], None]) -> None:
        async def tell(stint: workflow.ChildWorkflowHandle[Task, None]) -> None:
            with suppress(FailureError):  # It has just ended.
                await stint.signal(signal)

        await asyncio.gather(*(tell(stint) for stint in self._stints.values() if not stint.done()))

    def _has_word(self) -> bool:
        return self._news or bool(self._signals)

    def _something_happened(self) -> bool:
        return self._has_word() or any(stint.done() for stint in self._stints.values())


def _text(value: RawValue) -> str:
    return value.payload.data.decode(errors="replace") or "null"
