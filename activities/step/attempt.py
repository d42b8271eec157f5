"""What every step goes through: record the intent, do the work under a lease, record the outcome.

Temporal may deliver a step more than once. `nightcrew.journal.attempts` has the two transactions
that give it one outcome all the same.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial

from sqlalchemy.exc import OperationalError
from temporalio.exceptions import ApplicationError

from activities.model import transcripts
from activities.providers import load_ahead
from activities.runtime.operator_limits import daily_limit, stop_if_refused
from activities.runtime.this_worker import this_worker
from activities.step.context import StepContext, Work, ignore_cleanup_errors, workspaces_folder
from activities.step.failures import catch_failure, unexpected_failure
from activities.step.host_affinity import claim
from activities.step.previews import preview
from nightcrew.core.errors import JournalAway
from nightcrew.core.planning.failures import Failure
from nightcrew.core.planning.plans import Step, TaskPlan, plan_for
from nightcrew.host.awake_clock import awake
from nightcrew.host.retry_causes import clear_retry_cause, note_retry_cause
from nightcrew.journal import attempts
from nightcrew.journal.attempts import Attempt, Done, Estimator
from nightcrew.journal.db.database import NOT_NOW
from nightcrew.journal.ledger import LEASE
from nightcrew.journal.schedules import wait_for_other_run
from nightcrew.workspace.cache import discard_all

_POLL = 0.5
_log = logging.getLogger(__name__)


async def run_step(step: Step, work: Work, estimator: Estimator | None = None) -> TaskPlan:
    """Returns what the task does next. A model call gives an `estimator`, to reserve its cost."""
    wait_for_disk()
    try:
        attempt = await asyncio.to_thread(_record_intent, step, estimator)
    except NOT_NOW:
        raise
    except Exception as error:  # Recorded as a failed attempt, it counts toward the retry limit.
        attempt, work = await asyncio.to_thread(_record_intent, step), partial(_raise, error)
    if isinstance(attempt, TaskPlan):  # The step is done already, must wait, or is another host's.
        return attempt

    ctx, started = StepContext(attempt), awake()
    load_ahead(ctx.run.pins.models_of(ctx.task.role)[0].provider)
    working = asyncio.create_task(catch_failure(work, ctx))
    try:
        await _hold_lease(ctx, working)
    finally:  # An activity that is cancelled has an outcome too, and may have cost money.
        result = await _stop(ctx, working)
        plan = await _record_outcome(ctx, result, awake() - started)
    return plan


def in_thread(work: Callable[[StepContext], Done | Failure]) -> Work:
    """For work that blocks. When it is cancelled, `ctx.cancel` is set and the thread is awaited."""

    async def threaded(ctx: StepContext) -> Done | Failure:
        thread = asyncio.ensure_future(asyncio.to_thread(work, ctx))
        try:
            return await asyncio.shield(thread)
        except asyncio.CancelledError:
            ctx.cancel.set()
            return await thread

    return threaded


def wait_for_disk() -> None:
    """While the disk is full, fail the activity so that Temporal retries it."""
    if full := this_worker().home.waiting_for_disk():
        raise ApplicationError(full, type="DiskFull", next_retry_delay=timedelta(seconds=3))


def _record_intent(step: Step, estimator: Estimator | None = None) -> Attempt | TaskPlan:
    with this_worker().journal.write() as tx:
        if (host := claim(tx, step)) != this_worker().host:
            run = tx.run(step.run)
            return plan_for(run, run.tasks[step.task], tx.now).on(host)
        stop_if_refused(tx, step.run)
        begun = wait_for_other_run(tx, step) or attempts.begin(tx, step, estimator, daily_limit())
    return begun.on(host) if isinstance(begun, TaskPlan) else begun


async def _raise(error: Exception, ctx: StepContext) -> Failure:
    raise error


async def _hold_lease(ctx: StepContext, working: asyncio.Task[Done | Failure | None]) -> None:
    """Return when the work ends, the run is stopped, or a newer attempt has taken the step."""
    journal, renewed = this_worker().journal, awake()

    def renew() -> None:
        with journal.write() as tx:
            if ctx.attempt.is_newest(tx.run(ctx.run.id)):
                tx.ledger.renew(ctx.run.id, ctx.task.id)

    while not (await asyncio.wait([working], timeout=_POLL))[0]:
        with suppress(*NOT_NOW):  # A busy journal is no reason to drop work that is paid for.
            run = journal.cached_run(ctx.run.id, _POLL / 2)  # The steps of a run share one read.
            if run is None or run.seq < ctx.run.seq:
                run = await asyncio.to_thread(journal.run, ctx.run.id)
            if not ctx.attempt.may_continue(run):
                return
            if ctx.attempt.model and awake() - renewed > LEASE / 4:
                await asyncio.to_thread(renew)
                renewed = awake()


async def _stop(ctx: StepContext, working: asyncio.Task[Done | Failure | None]) -> Done | Failure:
    """The work's result. If it has not ended, it is cancelled."""
    working.cancel()
    await asyncio.wait([working])
    result = None if working.cancelled() else working.result()
    return result or Failure(fault="cut", error="The attempt was told to stop.", spend=ctx.spent)


async def _record_outcome(ctx: StepContext, result: Done | Failure, seconds: float) -> TaskPlan:
    """A reply has been paid for, so it is held in memory until the journal can take it."""
    home, waited, replaced = this_worker().home, False, False
    while True:
        try:
            plan = await asyncio.to_thread(_commit, ctx, result, seconds)
            break
        except JournalAway as away:
            _log.warning("%s", away)
            note_retry_cause(home, ctx.run.id, str(away))
            waited = True
        except Exception as error:
            if not (isinstance(error, OperationalError) and home.waiting_for_disk()):
                if replaced:
                    raise
                result = unexpected_failure(ctx, error, "Its result cannot be recorded. ")
                replaced = True
                ctx.blobs.clear()
                continue
        await asyncio.sleep(_POLL)
    if waited:
        clear_retry_cause(home, ctx.run.id)
    return plan


def _commit(ctx: StepContext, result: Done | Failure, seconds: float) -> TaskPlan:
    with this_worker().journal.write() as tx:
        for blob in ctx.blobs:
            tx.put(blob)
        plan = attempts.finish(tx, ctx.attempt, result, seconds)
        task = tx.run(ctx.run.id).tasks[ctx.task.id]
    if plan.step is None:
        transcripts.forget(ctx.run.id, task.id)
    if task.ended:
        with ignore_cleanup_errors():
            discard_all(workspaces_folder(ctx.run.id) / task.id)
    return plan.on(this_worker().host).but(did=preview(ctx, result))
