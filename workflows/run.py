"""One run of a backlog. It starts the tasks and the effects, and waits for people.

A person's command (approve, reject, top_up, steer, pause, ...) comes as a signal or an update. The
`nightcrew` CLI and the web page write it to the journal themselves, and then signal `wake`.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress

from temporalio import workflow
from temporalio.api.common.v1 import Payload
from temporalio.common import RawValue
from temporalio.exceptions import ActivityError, ApplicationError, FailureError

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
from activities.handover import failure_in
from activities.notifications import notify
from activities.runtime.queries import Pages
from nightcrew.core.approvals.commands import WAKE
from nightcrew.core.planning.plans import RunPlan, Searchable, TaskRef
from nightcrew.core.settings import MAX_SETTINGS_BYTES
from nightcrew.core.text import one_line
from nightcrew.service import search_attributes
from nightcrew.views.status import RunView
from workflows.effect import EffectRef, perform
from workflows.follower import Follower
from workflows.handover import Child, Handover, can_hand_over
from workflows.inbox import Inbox, as_text
from workflows.policies import BACKGROUND_JOB, BOOKKEEPING, execute
from workflows.signal_metadata import describe
from workflows.task import Task
from workflows.waiting import history_is_long, wait_until

_NOTHING = RawValue(Payload())  # With `RawValue | None`, the converter would parse the payload.
_LONGEST_BACKOFF = 60
_EFFECT = Child("Effect", "effect")


@workflow.defn(name="Run")
class Run:
    def __init__(self) -> None:
        self._id = workflow.info().workflow_id
        self._inbox = Inbox()
        self._pages = Pages(self._id)
        self._follower = Follower(self._id)
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._jobs: dict[str, asyncio.Task[None]] = {}  # Effects, notifications, polls, backoffs.
        self._failures: dict[str, int] = {}  # How often in a row each task's workflow has failed.
        self._searchable: Searchable | None = None
        self._opened = False
        self._has_waited = False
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
            await self._wind_down()
            self._handover().continue_as_new()
        return status

    async def _work(self, settings: RawValue) -> RunView | None:
        """The run's last status, or None if it must go on with a new history."""
        await self._open(settings)
        while True:
            plan = await self._plan()
            handing_over = self._handover_is_due(plan)
            self._follower.key = None if handing_over else plan.polling
            if plan.finished and not plan.notices and not self._busy():
                status = await execute(close_run, BOOKKEEPING, self._id)
                if not self._inbox.has_news and not self._busy():
                    return status
                continue
            if handing_over and not self._holds_up_handover():
                return None
            await self._start_work(plan)
            if not can_hand_over() and self._needs_new_history(plan):
                await self._wind_down()  # It began under 0.1.0, so its tasks must end first.
                return None
            # The curfew is the time of day at which the next plan pauses the run.
            if self._tasks or self._jobs:  # An approval may come meanwhile too.
                await wait_until(self._work_ended_or_command_came, plan.curfew_in)
            else:
                await self._human_gate(plan)
            self._has_waited = True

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
        self._take_over(Handover.received())

    async def _plan(self) -> RunPlan:
        """Record the signals in the journal, and learn from it what should be running now."""
        ended = [task for task, child in self._tasks.items() if child.done()]
        failures = tuple(filter(None, map(self._collect_task, ended)))
        for name in [name for name, job in self._jobs.items() if job.done()]:
            if error := failure_in(self._jobs.pop(name).exception()):
                raise error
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
        """One job of each kind at a time, beside the main loop, so that none holds up a signal."""
        if plan.effect and "effect" not in self._jobs:
            self._jobs["effect"] = await self._start_effect(plan.effect)
        if plan.notices and "notify" not in self._jobs:
            self._jobs["notify"] = asyncio.create_task(self._notify())
        if self._follower.key and "follow" not in self._jobs:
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
            ref = TaskRef(run=self._id, task=task)
            self._tasks[task] = await Child("Task", task).start(ref, summary=task)

    async def _start_effect(self, name: str) -> asyncio.Task[None]:
        ref = EffectRef(run=self._id, effect=name)
        if can_hand_over():
            return await _EFFECT.start(ref, summary=f"effect {name}")
        return asyncio.create_task(perform(ref))

    async def _notify(self) -> None:
        await execute(notify, BACKGROUND_JOB, self._id)

    def _collect_task(self, task: str) -> FailedExecution | None:
        """A `Task` workflow has closed. If it failed, which takes a bug, the next one must wait."""
        in_a_row = self._failures.pop(task, 0) + 1
        if not (error := failure_in(self._tasks.pop(task).exception())):
            return None
        if not workflow.patched("task-backoff"):
            return None
        self._failures[task] = in_a_row
        name, seconds = f"back off {task}", min(2 ** (in_a_row - 1), _LONGEST_BACKOFF)
        self._jobs[name] = asyncio.create_task(workflow.sleep(seconds, summary=name))
        return FailedExecution(task=task, error=one_line(str(error), 500), in_a_row=in_a_row)

    async def _signal_tasks(self, signal: Callable[[Task], None]) -> None:
        async def send(child: workflow.ChildWorkflowHandle[Task, None]) -> None:
            with suppress(FailureError):  # It has just ended.
                await child.signal(signal)

        # An adopted task is winding down already.
        own = (t for t in self._tasks.values() if isinstance(t, workflow.ChildWorkflowHandle))
        await asyncio.gather(*(send(child) for child in own if not child.done()))

    def _busy(self) -> bool:
        return bool(self._tasks or self._jobs) or not workflow.all_handlers_finished()

    def _work_ended_or_command_came(self) -> bool:
        ended = (work.done() for work in (*self._tasks.values(), *self._jobs.values()))
        return self._inbox.has_news or any(ended)

    # Continuing as new. Tasks and effects carry on through it: see `handover`.

    def _needs_new_history(self, plan: RunPlan) -> bool:
        """An execution can be cancelled only once, so a cancelled one makes way for another."""
        return self._cancelled or history_is_long(limit=plan.history_events)

    def _handover_is_due(self, plan: RunPlan) -> bool:
        """Never before the first wait, so that each execution gets on, however low the limit."""
        return can_hand_over() and self._has_waited and self._needs_new_history(plan)

    def _holds_up_handover(self) -> bool:
        """Signals would be forgotten, and an update, a notification or a poll cut off."""
        if self._inbox.signals or not workflow.all_handlers_finished():
            return True
        return bool(self._jobs.keys() & {"notify", "follow"}) if can_hand_over() else self._busy()

    async def _wind_down(self) -> None:
        """Record whatever came at the last moment, such as a cancellation."""
        self._follower.key = None
        if not can_hand_over():
            await self._signal_tasks(Task.wind_down)
        while self._holds_up_handover():
            await wait_until(self._work_ended_or_command_came)
            await self._plan()

    def _handover(self) -> Handover:
        effect = "effect" in self._jobs
        return Handover(tasks=tuple(self._tasks), effect=effect, failures=self._failures)

    def _take_over(self, handover: Handover) -> None:
        self._tasks = {task: Child("Task", task).adopt() for task in handover.tasks}
        self._jobs = {"effect": _EFFECT.adopt()} if handover.effect else {}
        self._failures = dict(handover.failures)
