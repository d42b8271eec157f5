"""Turning what a step's work raises into a `Failure`, which the journal can record."""

import asyncio
import logging

from activities.runtime.this_worker import this_worker
from activities.step.context import StepContext, Work, workspaces_folder
from nightcrew.core.error_summary import cause_in
from nightcrew.core.errors import JournalAway, Problem
from nightcrew.core.planning.failures import Failure
from nightcrew.core.text import decode_output
from nightcrew.host.files import Cancelled
from nightcrew.journal.attempts import Done
from nightcrew.workspace.cache import discard_all, forget_failures
from nightcrew.workspace.setup.recipe import SetupFailed

_log = logging.getLogger(__name__)


async def catch_failure(work: Work, ctx: StepContext) -> Done | Failure | None:
    """None if the work was interrupted, which does not count against the task."""
    try:
        result = await work(ctx)
    except (Cancelled, JournalAway):
        return None
    except SetupFailed as failed:
        output = ctx.redact(decode_output(failed.finished.output))
        error = f"`setup` {failed.finished.ending}. {cause_in(output)}"
        result = Failure(fault="permanent", error=error.strip(), output=ctx.keep(output))
    except Problem as problem:
        result = Failure(fault="permanent", error=ctx.redact(str(problem)), spend=ctx.spent)
    except Exception as error:
        result = unexpected_failure(ctx, error)
    if ctx.attempt.model is None and this_worker().home.waiting_for_disk():
        return await asyncio.to_thread(_after_full_disk, ctx)
    return result


def unexpected_failure(ctx: StepContext, error: Exception, prefix: str = "") -> Failure:
    _log.error("Step %s of %s failed", ctx.attempt.intent.step, ctx.task.id, exc_info=error)
    cause = getattr(error, "orig", None) or error  # SQLAlchemy's error quotes the SQL and values.
    message = ctx.redact(f"{prefix}{type(cause).__name__}: {cause}")
    return Failure(fault="error", error=message, spend=ctx.spent)


def _after_full_disk(ctx: StepContext) -> Failure | None:
    """A result from a full disk cannot be trusted. It is a failure only if the task filled it."""
    discard_all(workspaces_folder(ctx.run.id) / ctx.task.id)
    forget_failures(workspaces_folder(ctx.run.id))
    if this_worker().home.waiting_for_disk():
        return None
    return Failure(fault="error", error="The task's own files filled the disk.")
