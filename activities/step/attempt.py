"""What every step has in common: record the intent, act under watch, record what came of it."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial

from sqlalchemy.exc import OperationalError
from temporalio.exceptions import ApplicationError

from activities.model import transcripts
from activities.providers import load_ahead
from activities.runtime.context import context
from activities.runtime.operator_limits import daily_limit, stop_if_refused
from activities.step.context import StepContext, tidying, workspaces_folder
from activities.step.host_affinity import claim
from activities.step.previews import preview
from nightcrew.core.error_summary import cause_in
from nightcrew.core.errors import JournalAway, Problem
from nightcrew.core.planning.failures import Failure
from nightcrew.core.planning.plans import Step, TaskPlan, plan_for
from nightcrew.core.text import decode_output
from nightcrew.host.awake_clock import awake
from nightcrew.host.files import Cancelled
from nightcrew.host.retry_causes import clear_retry_cause, note_retry_cause
from nightcrew.journal import attempts
from nightcrew.journal.attempts import Attempt, Done, Estimator
from nightcrew.journal.db.database import NOT_NOW
from nightcrew.journal.ledger import LEASE
from nightcrew.journal.schedules import wait_for_other_run
from nightcrew.workspace.cache import discard_all, forget_failures
from nightcrew.workspace.setup.recipe import SetupFailed

Work = Callable[[StepContext], Awaitable[Done | Failure]]
_WATCH = 0.5
_log = logging.getLogger(__name__)


def in_thread(work: Callable[[StepContext], Done | Failure]) -> Work:
    """Work that blocks. When it is cancelled, it is told to stop and waited for."""

    async def threaded(ctx: StepContext) -> Done | Failure:
        thread = asyncio.ensure_future(asyncio.to_thread(work, ctx))
        try:
            return await asyncio.shield(thread)
        except asyncio.CancelledError:
            ctx.cancel.set()
            return await thread

    return threaded


async def run_step(step: Step, work: Work, estimator: Estimator | None = None) -> TaskPlan:
    wait_for_disk()
    try:
        begun = await asyncio.to_thread(_begin, step, estimator)
    except NOT_NOW:
        raise
    except Exception as error:  # Begun with no bid, it is an attempt that fails, and so counts.
        begun, work = await asyncio.to_thread(_begin, step, None), partial(_fail_with, error)
    if isinstance(begun, TaskPlan):
        return begun
    ctx, started = StepContext(begun), awake()
    load_ahead(ctx.run.pins.models_of(ctx.task.role)[0].provider)
    working = asyncio.create_task(_failing_softly(work, ctx))
    try:
        await _watch(ctx, working)
    finally:
        working.cancel()
        await asyncio.wait([working])
        cut = Failure(fault="cut", error="The attempt was told to stop.", spend=ctx.owed)
        result = cut if working.cancelled() else working.result() or cut
        plan = await _record(ctx, result, awake() - started)
    return plan


async def _fail_with(error: Exception, ctx: StepContext) -> Failure:
    raise error


def wait_for_disk() -> None:
    if trouble := context().home.waiting_for_disk():
        raise ApplicationError(trouble, type="DiskFull", next_retry_delay=timedelta(seconds=3))


def _begin(step: Step, estimator: Estimator | None) -> Attempt | TaskPlan:
    with context().journal.write() as tx:
        if (host := claim(tx, step)) != context().host:
            run = tx.run(step.run)
            return plan_for(run, run.tasks[step.task], tx.now).on(host)
        stop_if_refused(tx, step.run)
        begun = wait_for_other_run(tx, step) or attempts.begin(tx, step, estimator, daily_limit())
    return begun.on(host) if isinstance(begun, TaskPlan) else begun


async def _record(ctx: StepContext, result: Done | Failure, seconds: float) -> TaskPlan:
    """A reply has been paid for, so it is held until the journal can take it."""
    home, held, failed = context().home, False, False
    while True:
        try:
            plan = await asyncio.to_thread(_finish, ctx, result, seconds)
        except JournalAway as away:
            _log.warning("%s", away)
            note_retry_cause(home, ctx.run.id, str(away))
            held = True
        except Exception as error:
            if not (isinstance(error, OperationalError) and home.waiting_for_disk()):
                if failed:
                    raise
                result, failed = _unforeseen(ctx, error, "Its result cannot be recorded. "), True
                ctx.blobs.clear()
                continue
        else:
            if held:
                clear_retry_cause(home, ctx.run.id)
            return plan
        await asyncio.sleep(_WATCH)


def _unforeseen(ctx: StepContext, error: Exception, what: str = "") -> Failure:
    _log.error("Step %s of %s failed", ctx.attempt.intent.step, ctx.task.id, exc_info=error)
    cause = getattr(error, "orig", None) or error  # Not the statement, with all its values.
    said = ctx.redact(f"{what}{type(cause).__name__}: {cause}")
    return Failure(fault="error", error=said, spend=ctx.owed)


def _finish(ctx: StepContext, result: Done | Failure, seconds: float) -> TaskPlan:
    with context().journal.write() as tx:
        for blob in ctx.blobs:
            tx.put(blob)
        plan = attempts.finish(tx, ctx.attempt, result, seconds)
        task = tx.run(ctx.run.id).tasks[ctx.task.id]
    if plan.step is None:
        transcripts.forget(ctx.run.id, task.id)
    if task.ended:
        with tidying():
            discard_all(workspaces_folder(ctx.run.id) / task.id)
    return plan.on(context().host).but(did=preview(ctx, result))


async def _watch(ctx: StepContext, working: asyncio.Task[Done | Failure | None]) -> None:
    """Return when the work ends, or when the journal says that it must."""
    journal, renewed = context().journal, awake()

    def renew() -> None:
        with journal.write() as tx:
            if ctx.attempt.is_newest(tx.run(ctx.run.id)):
                tx.ledger.renew(ctx.run.id, ctx.task.id)

    while not (await asyncio.wait([working], timeout=_WATCH))[0]:
        with suppress(*NOT_NOW):  # That is no reason to drop paid work.
            run = journal.lately(ctx.run.id, _WATCH / 2)  # Many steps share one look.
            if run is None or run.seq < ctx.run.seq:
                run = await asyncio.to_thread(journal.run, ctx.run.id)
            if not ctx.attempt.may_go_on(run):
                return
            if ctx.attempt.model and awake() - renewed > LEASE / 4:
                await asyncio.to_thread(renew)
                renewed = awake()


async def _failing_softly(work: Work, ctx: StepContext) -> Done | Failure | None:
    """Every way in which work can fail becomes a value. None means that it was cut short."""
    try:
        result = await work(ctx)
    except (Cancelled, JournalAway):
        return None
    except SetupFailed as failed:
        output = ctx.redact(decode_output(failed.finished.output))
        error = f"`setup` {failed.finished.ending}. {cause_in(output)}"
        result = Failure(fault="permanent", error=error.strip(), output=ctx.keep(output))
    except Problem as problem:
        result = Failure(fault="permanent", error=ctx.redact(str(problem)), spend=ctx.owed)
    except Exception as error:
        result = _unforeseen(ctx, error)
    if ctx.attempt.model is None and context().home.waiting_for_disk():
        return await asyncio.to_thread(_after_full_disk, ctx)
    return result


def _after_full_disk(ctx: StepContext) -> Failure | None:
    """What a step made of a full disk is void. If the task itself filled it, that is a failure."""
    discard_all(workspaces_folder(ctx.run.id) / ctx.task.id)
    forget_failures(workspaces_folder(ctx.run.id))
    if context().home.waiting_for_disk():
        return None
    return Failure(fault="error", error="The task's own files filled the disk.")
