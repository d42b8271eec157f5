"""One run of a backlog. It starts the tasks and the effects, and waits for people.

A person's command (approve, reject, top_up, steer, pause, ...) comes as a signal or an update. The
`nightcrew` CLI and the web page write it to the journal themselves, and then signal `wake`.
"""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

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
    FailedExecution,
    RunInput,
    RunNews,
    close_run,
    current_status,
    open_run,
    plan_run,
    record_update,
)
from activities.effects import perform_effect
from activities.notifications import notify
from activities.runtime.queries import Pages
from nightcrew.core.approvals.commands import WAKE
from nightcrew.core.planning.plans import JobResult, RunPlan, Searchable, TaskRef
from nightcrew.core.settings import MAX_SETTINGS_BYTES
from nightcrew.core.text import one_line
from nightcrew.service import search_attributes
from nightcrew.views.status import RunView
from workflows.follower import Follower
from workflows.inbox import Inbox, as_text
from workflows.policies import BACKGROUND_JOB, BOOKKEEPING, execute
from workflows.signal_metadata import describe
from workflows.task import Task
from workflows.waiting import history_is_long, wait_until

_NOTHING = RawValue(Payload())  # With `RawValue | None`, the converter would parse the payload.
_LONGEST_BACKOFF = 60


@workflow.defn(name="Run")
class Run:
    def __init__(self) -> None:
        self._id = workflow.info().workflow_id
        self._inbox = Inbox()
        self._pages = Pages(self._id)
        self._follower = Follower(self._id)
        self._tasks: dict[str, workflow.ChildWorkflowHandle[Task, None]] = {}
        self._jobs: dict[str, asyncio.Task[None]] = {}  # Effects, notifications, polls, backoffs.
        self._failures: dict[str, int] = {}  # How often in a row each task's workflow has failed.
        self._searchable: Searchable | None = None
        self._opened = False
        self._cancelled = False

    @workflow.run
    async def run(self, settings: RawValue = _NOTHING) -> RunView:
        """Cancelling the workflow is the kill switch: it stops the run, which stays open."""
        working = asyncio.create_task(self._work(settings))
        try:
            await asyncio.shield(working)
        except asyncio.CancelledError:
            self._cancelled = True
            self._inbox.add("stop", '{"by": "temporal workflow cancel"}')
        if (status := await working) is None:
            await self._wind_down()  # The cancellation may have come as the last wind-down ended.
            workflow.continue_as_new()
        return status

    async def _work(self, settings: RawValue) -> RunView | None:
        """The run's last status, or None if it must go on with a new history."""
        await self._open(settings)
        while True:
            plan = await self._plan()
            self._follower.key = plan.polling
            if plan.finished and not plan.notices and not self._busy():
                status = await execute(close_run, BOOKKEEPING, self._id)
                if not self._inbox.has_news and not self._busy():
                    return status
                continue
            await self._start_work(plan)
            # An execution can be cancelled only once, so a cancelled one makes way for another.
            if self._cancelled or history_is_long(limit=plan.history_events):
                await self._wind_down()
                return None
            # The curfew is the time of day at which the next plan pauses the run.
            if self._tasks or self._jobs:  # An approval may come meanwhile too.
                await wait_until(self._work_ended_or_command_came, plan.curfew_in)
            else:
                await self._human_gate(plan)

    async def _human_gate(self, plan: RunPlan) -> None:
        """Nothing can go on without a person, so wait for a signal, for days if need be.

        The run is paused, or all that is left waits on a request: a merge, a pull request, an
        effect or a tool call to approve, a budget to raise, an API key to replace. No worker need
        be alive. A request is enforced by the plan, which leaves its task out until it is
        answered.
        """
        await wait_until(lambda: self._inbox.has_news, plan.curfew_in)

    # What people and scripts can send. Handlers only record; `_work` acts.

    @workflow.signal(dynamic=True)
    def signal(self, name: str, arguments: Sequence[RawValue]) -> None:
        """Takes any name and payload: a typed handler would drop a wrong one without a trace."""
        self._inbox.wake()
        if name != WAKE:
            self._inbox.add(name, as_text(arguments[0]) if arguments else None)

    @workflow.update(description=describe("approve"))
    async def approve(self, decision: RawValue = _NOTHING) -> str:
        return await self._record_update("approve", decision)

    @workflow.update(description=describe("reject"))
    async def reject(self, decision: RawValue = _NOTHING) -> str:
        return await self._record_update("reject", decision)

    @workflow.update(description=describe("answer"))
    async def answer(self, decision: RawValue = _NOTHING) -> str:
        return await self._record_update("answer", decision)

    @workflow.query(description="What `nightcrew status RUN --json` prints.")
    def status(self) -> RunView:
        # A query is never replayed, so it may read the journal, and is as fresh as the CLI.
        with workflow.unsafe.sandbox_unrestricted():
            return current_status(self._id)

    @workflow.query(description="The morning report, as Markdown.")
    def report(self) -> str:
        with workflow.unsafe.sandbox_unrestricted():
            return self._pages.report()

    @workflow.query(description="A request with its evidence, as Markdown. Payload: {request}")
    def card(self, which: RawValue = _NOTHING) -> str:
        with workflow.unsafe.sandbox_unrestricted():
            return self._pages.card(as_text(which))

    async def _record_update(self, name: str, payload: RawValue) -> str:
        """Unlike a signal, an update tells its sender if it is refused."""
        news = RunNews(run=self._id, signals=(self._inbox.keyed(name, as_text(payload)),))
        await wait_until(lambda: self._opened)
        refusal = await execute(record_update, BOOKKEEPING, news, summary=news.summary)
        self._inbox.wake()
        if refusal:
            raise ApplicationError(refusal, type="Refused")
        return "recorded"

    # Planning

    async def _open(self, settings: RawValue) -> None:
        if len(settings.payload.data) > MAX_SETTINGS_BYTES:
            raise ApplicationError(f"The input is over the limit of {MAX_SETTINGS_BYTES:,} bytes.")
        try:
            await execute(open_run, BOOKKEEPING, RunInput(run=self._id, input=as_text(settings)))
        except ActivityError as error:
            raise error.cause or error from None
        self._opened = True

    async def _plan(self) -> RunPlan:
        """Record the signals in the journal, and learn from it what should be running now."""
        ended = [task for task, child in self._tasks.items() if child.done()]
        failures = tuple(filter(None, map(self._collect_task, ended)))
        for name in [name for name, job in self._jobs.items() if job.done()]:
            await self._jobs.pop(name)
        had_news = self._inbox.has_news
        news = RunNews(run=self._id, signals=self._inbox.take(), failures=failures)
        plan = await execute(plan_run, BOOKKEEPING, news, summary=news.summary)
        self._show_in_temporal_ui(plan)
        if had_news or not self._tasks.keys() <= {*plan.ready, plan.merging}:
            await self._signal_tasks(Task.nudge)
        return plan

    def _show_in_temporal_ui(self, plan: RunPlan) -> None:
        workflow.set_current_details(plan.details)
        if (new := plan.searchable) and new != self._searchable:
            self._searchable = new
            workflow.upsert_search_attributes(
                [
                    search_attributes.REPOSITORY.value_set(new.repository),
                    search_attributes.STATUS.value_set(new.status),
                    search_attributes.NEEDS_PERSON.value_set(new.needs_person),
                ]
            )

    # Tasks and background jobs

    async def _start_work(self, plan: RunPlan) -> None:
        if plan.effect:
            self._start_job("effect", perform_effect, f"effect {plan.effect}")
        if plan.notices:
            self._start_job("notify", notify, "notify")
        if plan.polling and "follow" not in self._jobs:
            self._jobs["follow"] = asyncio.create_task(
                self._follower.until_news(plan.history_events)
            )
        if plan.merging:  # Merges go one at a time, and take no slot.
            await self._start_task(plan.merging)
        for task in plan.ready:
            if len(self._tasks.keys() - {plan.merging}) < plan.concurrency:
                await self._start_task(task)

    async def _start_task(self, task: str) -> None:
        if task not in self._tasks and f"back off {task}" not in self._jobs:
            self._tasks[task] = await workflow.start_child_workflow(
                Task.run,
                TaskRef(run=self._id, task=task),
                id=f"{self._id[:200]}/{task}/{workflow.uuid4().hex[:8]}",
                static_summary=task,
            )

    def _start_job(
        self, kind: str, activity: Callable[[str], Awaitable[JobResult]], summary: str
    ) -> None:
        """One of each kind at a time, beside the main loop, so that none holds up a signal."""

        async def job() -> None:
            result = await execute(activity, BACKGROUND_JOB, self._id, summary=summary)
            if result.wait:
                await workflow.sleep(result.wait)

        if kind not in self._jobs:
            self._jobs[kind] = asyncio.create_task(job())

    def _collect_task(self, task: str) -> FailedExecution | None:
        """A `Task` workflow has closed. If it failed, which takes a bug, the next one must wait."""
        error, in_a_row = self._tasks.pop(task).exception(), self._failures.pop(task, 0) + 1
        while error and error.__cause__:
            error = error.__cause__
        if error is None or isinstance(error, TerminatedError | CancelledError):
            return None
        if not workflow.patched("task-backoff"):
            return None
        self._failures[task] = in_a_row
        name, seconds = f"back off {task}", min(2 ** (in_a_row - 1), _LONGEST_BACKOFF)
        self._jobs[name] = asyncio.create_task(workflow.sleep(seconds, summary=name))
        return FailedExecution(task=task, error=one_line(str(error), 500), in_a_row=in_a_row)

    async def _wind_down(self) -> None:
        """Continuing as new would terminate the tasks, and forget signals not yet recorded."""
        self._follower.key = None
        await self._signal_tasks(Task.wind_down)
        while self._busy() or self._inbox.signals:
            await wait_until(self._work_ended_or_command_came)
            await self._plan()

    async def _signal_tasks(self, signal: Callable[[Task], None]) -> None:
        async def send(child: workflow.ChildWorkflowHandle[Task, None]) -> None:
            with suppress(FailureError):  # It has just ended.
                await child.signal(signal)

        await asyncio.gather(*(send(child) for child in self._tasks.values() if not child.done()))

    def _busy(self) -> bool:
        return bool(self._tasks or self._jobs) or not workflow.all_handlers_finished()

    def _work_ended_or_command_came(self) -> bool:
        ended = (work.done() for work in (*self._tasks.values(), *self._jobs.values()))
        return self._inbox.has_news or any(ended)
