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
from activities.runtime.operator_limits import ceiling, stop_if_refused
from activities.step.context import Job, tidying, workspaces_folder
from activities.step.host_affinity import claim
from activities.step.previews import preview
from nightcrew.core.error_summary import cause_in
from nightcrew.core.errors import JournalAway, Problem
from nightcrew.core.planning.failures import Failure
from nightcrew.core.planning.plans import Step, TaskPicture, task_picture
from nightcrew.core.text import decode_output
from nightcrew.host.awake_clock import awake
from nightcrew.host.files import Halted
from nightcrew.host.retry_causes import clear_trouble, note_trouble
from nightcrew.journal import attempts
from nightcrew.journal.attempts import Attempt, Bidder, Done
from nightcrew.journal.db.database import NOT_NOW
from nightcrew.journal.ledger import LEASE
from nightcrew.journal.schedules import give_way
from nightcrew.workspace.cache import discard_all, forget_failures
from nightcrew.workspace.setup.recipe import SetupFailed

Work = Callable[[Job], Awaitable[Done | Failure]]
_WATCH = 0.5
_log = logging.getLogger(__name__)


def in_thread(work: Callable[[Job], Done | Failure]) -> Work:
    """Work that blocks. When it is cancelled, it is told to halt and waited for."""

    async def threaded(job: Job) -> Done | Failure:
        thread = asyncio.ensure_future(asyncio.to_thread(work, job))
        try:
            return await asyncio.shield(thread)
        except asyncio.CancelledError:
            job.halt.set()
            return await thread

    return threaded


async def take_step(step: Step, work: Work, bidder: Bidder | None = None) -> TaskPicture:
    wait_for_disk()
    try:
        begun = await asyncio.to_thread(_begin, step, bidder)
    except NOT_NOW:
        raise
    except Exception as error:  # Begun with no bid, it is an attempt that fails, and so counts.
        begun, work = await asyncio.to_thread(_begin, step, None), partial(_fail_with, error)
    if isinstance(begun, TaskPicture):
        return begun
    job, started = Job(begun), awake()
    load_ahead(job.run.pins.models_of(job.task.role)[0].provider)
    working = asyncio.create_task(_failing_softly(work, job))
    try:
        await _watch(job, working)
    finally:
        working.cancel()
        await asyncio.wait([working])
        cut = Failure(fault="cut", error="The attempt was told to stop.", spend=job.owed)
        result = cut if working.cancelled() else working.result() or cut
        picture = await _record(job, result, awake() - started)
    return picture


async def _fail_with(error: Exception, job: Job) -> Failure:
    raise error


def wait_for_disk() -> None:
    if trouble := context().home.disk_trouble():
        raise ApplicationError(trouble, type="DiskFull", next_retry_delay=timedelta(seconds=3))


def _begin(step: Step, bidder: Bidder | None) -> Attempt | TaskPicture:
    with context().journal.write() as tx:
        if (host := claim(tx, step)) != context().host:
            run = tx.run(step.run)
            return task_picture(run, run.tasks[step.task], tx.now).on(host)
        stop_if_refused(tx, step.run)
        begun = give_way(tx, step) or attempts.begin(tx, step, bidder, ceiling())
    return begun.on(host) if isinstance(begun, TaskPicture) else begun


async def _record(job: Job, result: Done | Failure, seconds: float) -> TaskPicture:
    """A reply has been paid for, so it is held until the journal can take it."""
    home, held, failed = context().home, False, False
    while True:
        try:
            picture = await asyncio.to_thread(_finish, job, result, seconds)
        except JournalAway as away:
            _log.warning("%s", away)
            note_trouble(home, job.run.id, str(away))
            held = True
        except Exception as error:
            if not (isinstance(error, OperationalError) and home.disk_trouble()):
                if failed:
                    raise
                result, failed = _unforeseen(job, error, "Its result cannot be recorded. "), True
                job.blobs.clear()
                continue
        else:
            if held:
                clear_trouble(home, job.run.id)
            return picture
        await asyncio.sleep(_WATCH)


def _unforeseen(job: Job, error: Exception, what: str = "") -> Failure:
    _log.error("Step %s of %s failed", job.attempt.intent.step, job.task.id, exc_info=error)
    cause = getattr(error, "orig", None) or error  # Not the statement, with all its values.
    said = job.redact(f"{what}{type(cause).__name__}: {cause}")
    return Failure(fault="error", error=said, spend=job.owed)


def _finish(job: Job, result: Done | Failure, seconds: float) -> TaskPicture:
    with context().journal.write() as tx:
        for blob in job.blobs:
            tx.put(blob)
        picture = attempts.finish(tx, job.attempt, result, seconds)
        task = tx.run(job.run.id).tasks[job.task.id]
    if picture.step is None:
        transcripts.forget(job.run.id, task.id)
    if task.ended:
        with tidying():
            discard_all(workspaces_folder(job.run.id) / task.id)
    return picture.on(context().host).but(did=preview(job, result))


async def _watch(job: Job, working: asyncio.Task[Done | Failure | None]) -> None:
    """Return when the work ends, or when the journal says that it must."""
    journal, renewed = context().journal, awake()

    def renew() -> None:
        with journal.write() as tx:
            if job.attempt.is_newest(tx.run(job.run.id)):
                tx.ledger.renew(job.run.id, job.task.id)

    while not (await asyncio.wait([working], timeout=_WATCH))[0]:
        with suppress(*NOT_NOW):  # That is no reason to drop paid work.
            run = journal.lately(job.run.id, _WATCH / 2)  # Many steps share one look.
            if run is None or run.seq < job.run.seq:
                run = await asyncio.to_thread(journal.run, job.run.id)
            if not job.attempt.may_go_on(run):
                return
            if job.attempt.model and awake() - renewed > LEASE / 4:
                await asyncio.to_thread(renew)
                renewed = awake()


async def _failing_softly(work: Work, job: Job) -> Done | Failure | None:
    """Every way in which work can fail becomes a value. None means that it was cut short."""
    try:
        result = await work(job)
    except (Halted, JournalAway):
        return None
    except SetupFailed as failed:
        output = job.redact(decode_output(failed.finished.output))
        error = f"`setup` {failed.finished.ending}. {cause_in(output)}"
        result = Failure(fault="permanent", error=error.strip(), output=job.keep(output))
    except Problem as problem:
        result = Failure(fault="permanent", error=job.redact(str(problem)), spend=job.owed)
    except Exception as error:
        result = _unforeseen(job, error)
    if job.attempt.model is None and context().home.disk_trouble():
        return await asyncio.to_thread(_after_full_disk, job)
    return result


def _after_full_disk(job: Job) -> Failure | None:
    """What a step made of a full disk is void. If the task itself filled it, that is a failure."""
    discard_all(workspaces_folder(job.run.id) / job.task.id)
    forget_failures(workspaces_folder(job.run.id))
    if context().home.disk_trouble():
        return None
    return Failure(fault="error", error="The task's own files filled the disk.")
