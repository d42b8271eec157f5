"""The activities by which `Run` and `Task` open a run, record signals and get their plans."""

import asyncio
import json
import logging

from pydantic import Field, JsonValue
from temporalio import activity
from temporalio.exceptions import ApplicationError

from activities.runtime import keep_awake, operator_limits
from activities.runtime.this_worker import this_worker
from activities.step.context import ignore_cleanup_errors, workspaces_folder
from nightcrew.core.errors import BadInput, JournalAway, Problem
from nightcrew.core.planning.following import polling_key
from nightcrew.core.planning.plans import (
    RunPlan,
    TaskPlan,
    TaskRef,
    plan_for,
    ready_effect,
    ready_merge,
    ready_tasks,
)
from nightcrew.core.redaction import Secrets
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import one_line
from nightcrew.core.values import TolerantValue
from nightcrew.doctor.preflight import check_sandbox
from nightcrew.host.files import remove_tree
from nightcrew.intake import new_run
from nightcrew.intake.settings_file import from_input
from nightcrew.journal import outbox
from nightcrew.journal.attempts import (
    record_all_pending_events,
    record_pending_events,
    record_workflow_failure,
)
from nightcrew.journal.commands import record_command
from nightcrew.service.search_attributes import Search
from nightcrew.views.status import RunView, view_run
from nightcrew.views.temporal_ui import details, searchable
from nightcrew.workspace.cache import discard_pristine

_search = Search()


class RunInput(TolerantValue):
    run: str
    input: str | None
    """As it came, which may not be JSON."""


class Signal(TolerantValue):
    name: str
    payload: str | None
    key: str
    """Names this delivery, so that recording it twice records it once."""


class FailedExecution(TolerantValue):
    task: str
    error: str
    in_a_row: int


class RunNews(TolerantValue):
    """What `Run` has learnt since it last asked for a plan."""

    run: str
    signals: tuple[Signal, ...] = ()
    # Left out when empty, since a worker of 0.1.0 refuses a field that it does not know.
    failures: tuple[FailedExecution, ...] = Field(default=(), exclude_if=lambda found: not found)

    @property
    def summary(self) -> str:
        names = ", ".join(signal.name for signal in self.signals)
        return f"record {one_line(names, 60)}" if names else "plan run"


@activity.defn(name="open_run")
async def open_run(request: RunInput) -> str:
    """Returns the journal's id, for `workflows.journal_guard`."""
    try:
        await asyncio.to_thread(_open_run, request)
        return this_worker().journal.id
    except JournalAway:
        raise
    except Problem as problem:
        raise ApplicationError(
            str(problem), type=type(problem).__name__, non_retryable=True
        ) from None


@activity.defn(name="look_at_run")
async def plan_run(news: RunNews) -> RunPlan:
    """Record the signals and the pending events, and say what should be running."""
    can_be_searched = await _search.is_possible(activity.client())
    return await asyncio.to_thread(lambda: _run_plan(_record_news(news), can_be_searched))


@activity.defn(name="hear_update")
async def record_update(news: RunNews) -> str | None:
    """Why the command was ignored, if it was."""

    def record(signal: Signal) -> str | None:
        with this_worker().journal.write() as tx:
            run = tx.run(news.run)
            if signal.key in run.keys:
                return next((i.reason for i in run.ignored if signal.key in i.keys), None)
            return record_command(
                tx, run.id, signal.name, _parsed(signal.payload), "update", [signal.key]
            )

    return await asyncio.to_thread(record, *news.signals)


@activity.defn(name="close_run")
async def close_run(run: str) -> RunView:
    with ignore_cleanup_errors():
        await asyncio.to_thread(remove_tree, workspaces_folder(run))
    return await asyncio.to_thread(current_status, run)


@activity.defn(name="look_at_task")
async def plan_task(ref: TaskRef) -> TaskPlan:
    def plan() -> TaskPlan:
        with this_worker().journal.write() as tx:
            return plan_for(*record_pending_events(tx, ref.run, ref.task), tx.now)

    return await asyncio.to_thread(plan)


def current_status(run: str) -> RunView:
    return view_run(this_worker().journal.run(run), this_worker().home)


def _open_run(request: RunInput) -> None:
    home, journal, id = this_worker().home, this_worker().journal, request.run
    run = journal.find(id)
    if request.input in (None, "null"):
        if run is None:
            raise BadInput(
                f"The journal {home.journal} has no run `{id}`, and the workflow has no input. "
                "Start it with the JSON from `nightcrew spec`, or give this worker the "
                "NIGHTCREW_JOURNAL, or the NIGHTCREW_HOME, of the command that started it."
            )
        return
    variables, given = this_worker().variables(id), _parsed(request.input)
    if isinstance(given, dict) and isinstance(repo := given.get("repo"), str):
        operator_limits.check_repository(repo)
    written = from_input(given, home, variables)
    if run:
        new_run.check_same(journal, run, written)
        return
    operator_limits.check_settings(id, written.settings)
    pinned = new_run.prepare_run(id, written, variables)
    operator_limits.check_pins(id, pinned.pins)
    check_sandbox(pinned.pins)
    new_run.open_run(journal, id, written, pinned)


def _parsed(payload: str | None) -> JsonValue:
    """Text that is not JSON stays text, which every check then refuses with its reason."""
    try:
        parsed: JsonValue = json.loads(payload or "null")
    except (ValueError, RecursionError):
        return payload
    return parsed


def _record_news(news: RunNews) -> Run:
    with this_worker().journal.write() as tx:
        for signal in news.signals:
            if signal.key not in tx.run(news.run).keys:
                record_command(
                    tx, news.run, signal.name, _parsed(signal.payload), "signal", [signal.key]
                )
        for failed in news.failures:
            error = Secrets().redact(failed.error)
            logging.getLogger(__name__).error("The workflow of %s failed: %s", failed.task, error)
            record_workflow_failure(tx, news.run, failed.task, error, failed.in_a_row)
        outbox.clear(tx.connection, news.run)
        operator_limits.stop_if_refused(tx, news.run)
        run = record_all_pending_events(tx, news.run)
    keep_awake.note_activity(run.id)
    if not any(map(_may_change_base, run.tasks.values())):
        starts = [t.files.start for t in run.tasks.values() if t.files.start and not t.ended]
        bases = {s.commit for s in starts} | {s.user_commit for s in starts}
        bases |= {t.delivery.batch.base for t in run.tasks.values() if t.delivery.batch}
        keep = set() if run.status == "following" else {run.pins.commit, *bases}  # It may be weeks.
        with ignore_cleanup_errors():
            discard_pristine(workspaces_folder(run.id), keep)
    return run


def _may_change_base(task: Task) -> bool:
    return task.active and (
        task.phase == "syncing" or bool(task.attempts.current and not task.files.start)
    )


def _run_plan(run: Run, can_be_searched: bool) -> RunPlan:
    limits, ready = run.settings.limits, ready_tasks(run)
    counting = run.curfew is not None and run.status == "running"
    return RunPlan(
        ready=ready,
        concurrency=max(limits.concurrency, len(ready)),  # A tester needs no slot of its own.
        merging=ready_merge(run),
        effect=ready_effect(run),
        notices=bool(run.notices),
        curfew_in=max((run.curfew or 0) - this_worker().journal.now(), 0.1) if counting else None,
        finished=run.finished,
        polling=polling_key(run),
        history_events=limits.history_events,
        details=Secrets().redact(details(run, this_worker().home)),
        searchable=searchable(run) if can_be_searched else None,
    )
