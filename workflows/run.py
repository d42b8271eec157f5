"""A run: it schedules the tasks and the effects, and is the only workflow that waits for people."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import accumulate

from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.exceptions import (
    ActivityError,
    ApplicationError,
    CancelledError,
    FailureError,
    TerminatedError,
)

from activities.bookkeeping import (
    FailedStint,
    Look,
    Opening,
    Signal,
    close_run,
    current_status,
    hear_update,
    look_at_run,
    open_run,
)
from activities.effects import perform_effect
from activities.notifications import notify
from nightcrew.core.approvals.commands import WAKE
from nightcrew.core.planning.plans import RunPicture, Searchable, TaskRef
from nightcrew.core.settings import MAX_SETTINGS_BYTES
from nightcrew.core.text import one_line
from nightcrew.service import search
from nightcrew.views.status import RunView
from workflows.policies import Errand, history_is_long, keep_books, run_errand, until
from workflows.task import Task

_NOTHING = RawValue(Payload())  # With `RawValue | None`, the converter would parse the payload.
_LONGEST_SIGNAL = 150_000  # Characters. At up to six bytes each, they fit in one payload.
_SIGNALS_AT_ONCE = 50
_LONGEST_BACKOFF = 60
_CANCEL = '{"by": "temporal workflow cancel"}'


@workflow.defn(name="Run")
class Run:
    def __init__(self) -> None:
        self._id = workflow.info().workflow_id
        self._opened = False
        self._cancelled = False
        self._news = False
        self._received = 0
        self._searchable: Searchable | None = None
        self._signals: list[Signal] = []
        self._stints: dict[str, workflow.ChildWorkflowHandle[Task, None]] = {}
        self._errands: dict[str, asyncio.Task[None]] = {}
        self._failures: dict[str, int] = {}

    @workflow.run
    async def run(self, settings: RawValue = _NOTHING) -> RunView:
        """Cancelling the workflow is the kill switch: it stops the run, which stays open."""
        night = asyncio.create_task(self._night(settings))
        try:
            await asyncio.shield(night)
        except asyncio.CancelledError:
            self._cancelled = True
            self._signals.append(self._word("stop", _CANCEL))
        if (status := await night) is None:
            await self._wind_down()  # The cancellation may have come as the last wind-down ended.
            workflow.continue_as_new()
        return status

    async def _night(self, settings: RawValue) -> RunView | None:
        """The run's last status, or None if it must go on with a new history."""
        await self._open(settings)
        while True:
            picture = await self._look()
            if picture.finished and not picture.notices and not self._busy():
                status = await keep_books(close_run, self._id)
                if not self._has_word() and not self._busy():
                    return status
                continue
            await self._start_work(picture)
            # An execution can be cancelled only once, so a cancelled one makes way for another.
            if self._cancelled or history_is_long(picture.history_events):
                await self._wind_down()
                return None
            await until(self._something_happened, picture.curfew_in)

    @workflow.signal(dynamic=True)
    def signal(self, name: str, arguments: Sequence[RawValue]) -> None:
        """Takes any name and payload: a typed handler would drop a wrong one without a trace."""
        self._news = True
        if name != WAKE:
            self._signals.append(self._word(name, _text(arguments[0]) if arguments else None))

    @workflow.update
    async def approve(self, word: RawValue = _NOTHING) -> str:
        return await self._answer("approve", word)

    @workflow.update
    async def reject(self, word: RawValue = _NOTHING) -> str:
        return await self._answer("reject", word)

    @workflow.query
    def status(self) -> RunView:
        # A query is never replayed, so it may read the journal, and is as fresh as the CLI.
        with workflow.unsafe.sandbox_unrestricted():
            return current_status(self._id)

    async def _answer(self, name: str, payload: RawValue) -> str:
        word = self._word(name, _text(payload))
        await until(lambda: self._opened, None)
        look = Look(run=self._id, signals=(word,))
        refusal = await keep_books(hear_update, look, look.summary)
        self._news = True
        if refusal:
            raise ApplicationError(refusal, type="Refused")
        return "recorded"

    def _word(self, name: str, payload: str | None) -> Signal:
        self._received += 1
        key = f"{workflow.info().run_id}/{self._received}"
        return Signal(name=name[:200], payload=payload and payload[:_LONGEST_SIGNAL], key=key)

    async def _open(self, settings: RawValue) -> None:
        if len(settings.payload.data) > MAX_SETTINGS_BYTES:
            raise ApplicationError(f"The input is over the limit of {MAX_SETTINGS_BYTES:,} bytes.")
        try:
            await keep_books(open_run, Opening(run=self._id, input=_text(settings)))
        except ActivityError as error:
            raise error.cause or error from None
        self._opened = True

    async def _look(self) -> RunPicture:
        """Journal the signals, then learn what should be at work."""
        ended = [task for task, stint in self._stints.items() if stint.done()]
        failures = tuple(filter(None, map(self._end_stint, ended)))
        for name in [name for name, errand in self._errands.items() if errand.done()]:
            await self._errands.pop(name)
        had_news, self._news = self._news or bool(self._signals), False
        look = Look(run=self._id, signals=self._take_signals(), failures=failures)
        picture = await keep_books(look_at_run, look, look.summary)
        self._show(picture)
        if had_news or not self._stints.keys() <= {*picture.ready, picture.merging}:
            await self._tell_stints(Task.nudge)
        return picture

    def _end_stint(self, task: str) -> FailedStint | None:
        """If someone ended it, the next one carries on at once. If it failed, after a wait."""
        error, in_a_row = self._stints.pop(task).exception(), self._failures.pop(task, 0) + 1
        while error and error.__cause__:
            error = error.__cause__
        if error is None or isinstance(error, TerminatedError | CancelledError):
            return None
        if not workflow.patched("failed-stints"):
            return None
        self._failures[task] = in_a_row
        wait = workflow.sleep(
            min(2 ** (in_a_row - 1), _LONGEST_BACKOFF), summary=f"back off {task}"
        )
        self._errands[f"back off {task}"] = asyncio.create_task(wait)
        return FailedStint(task=task, error=one_line(str(error), 500), in_a_row=in_a_row)

    def _show(self, picture: RunPicture) -> None:
        workflow.set_current_details(picture.details)
        if (new := picture.searchable) and new != self._searchable:
            self._searchable = new
            workflow.upsert_search_attributes(
                [
                    search.REPOSITORY.value_set(new.repository),
                    search.STATUS.value_set(new.status),
                    search.NEEDS_PERSON.value_set(new.needs_person),
                ]
            )

    def _take_signals(self) -> tuple[Signal, ...]:
        """The oldest, as many as one payload holds."""
        sizes = accumulate(len(word.payload or "") for word in self._signals[:_SIGNALS_AT_ONCE])
        fitting = sum(size <= _LONGEST_SIGNAL for size in sizes)
        taken, self._signals = self._signals[:fitting], self._signals[fitting:]
        return tuple(taken)

    async def _start_work(self, picture: RunPicture) -> None:
        if picture.effect:
            self._send_errand(perform_effect, f"effect {picture.effect}")
        if picture.notices:
            self._send_errand(notify, "notify")
        if picture.merging:
            await self._start_stint(picture.merging)
        for task in picture.ready:
            if len(self._stints.keys() - {picture.merging}) < picture.concurrency:
                await self._start_stint(task)

    def _send_errand(self, activity: Errand, summary: str) -> None:
        """One of each kind at a time, beside the main loop, so that none holds up a signal."""
        if activity.__name__ not in self._errands:
            errand = run_errand(activity, self._id, summary)
            self._errands[activity.__name__] = asyncio.create_task(errand)

    async def _start_stint(self, task: str) -> None:
        if task not in self._stints and f"back off {task}" not in self._errands:
            self._stints[task] = await workflow.start_child_workflow(
                Task.run,
                TaskRef(run=self._id, task=task),
                id=f"{self._id[:200]}/{task}/{workflow.uuid4().hex[:8]}",
                static_summary=task,
            )

    async def _wind_down(self) -> None:
        """Continuing as new would end live stints, and forget words not yet journalled."""
        await self._tell_stints(Task.wind_down)
        while self._busy() or self._signals:
            await until(self._something_happened, None)
            await self._look()

    async def _tell_stints(self, signal: Callable[[Task], None]) -> None:
        async def tell(stint: workflow.ChildWorkflowHandle[Task, None]) -> None:
            with suppress(FailureError):  # It has just ended.
                await stint.signal(signal)

        await asyncio.gather(*(tell(stint) for stint in self._stints.values() if not stint.done()))

    def _busy(self) -> bool:
        return bool(self._stints or self._errands) or not workflow.all_handlers_finished()

    def _has_word(self) -> bool:
        return self._news or bool(self._signals)

    def _something_happened(self) -> bool:
        ended = (work.done() for work in (*self._stints.values(), *self._errands.values()))
        return self._has_word() or any(ended)


def _text(value: RawValue) -> str:
    return value.payload.data.decode(errors="replace") or "null"
