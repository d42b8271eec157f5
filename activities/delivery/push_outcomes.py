"""What to record once a push has landed, has failed, or is in doubt."""

from activities.step.context import StepContext
from nightcrew.core.planning.failures import Failure
from nightcrew.core.state.batches import BatchPlace
from nightcrew.core.state.events import Merged, TaskFlagged, Unbatched
from nightcrew.core.text import listed
from nightcrew.core.values import GitId
from nightcrew.journal.attempts import Done
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.merge import InTheWay, update_checkouts


def push_failure(ctx: StepContext, what: str, error: GitError) -> Failure:
    """A refused push is permanent. A lock file or an unreachable remote is worth a retry."""
    local = ctx.repository.path is not None or isinstance(error, InTheWay)
    refused = (local or "rejected]" in str(error)) and ".lock': File exists" not in str(error)
    return Failure(fault="permanent" if refused else "error", error=f"{what} {error}")


def has_landed(ctx: StepContext, tip: GitId, place: BatchPlace) -> bool:
    return ctx.mirror_at(tip).git.holds(tip, place.tip)


def batch_outcome(ctx: StepContext, tip: GitId, place: BatchPlace) -> Done | Failure:
    """For a task whose batch was sent, and which nobody is going to push again."""
    if has_landed(ctx, tip, place):
        return landed(ctx, tip, place.base, place.commit, place)
    return Done(Unbatched(task=ctx.task.id, reason="The batch did not land."))


def landed(
    ctx: StepContext, tip: GitId, old: GitId, commit: GitId, batch: BatchPlace | None = None
) -> Done | Failure:
    """The base, found at `tip`, has moved on from `old`, and holds the task's `commit`."""
    task, base, new = ctx.task, ctx.run.pins.base, batch.tip if batch else commit
    try:
        left = update_checkouts(ctx.repository, old, new, base)
    except GitError as error:
        what = f"The change is in {base}, but your checkout lacks it until you `retry`."
        return push_failure(ctx, what, error)
    flag = f"What you did while it landed was kept, so these lack the change: {listed(left)}"
    flags = [TaskFlagged(task=task.id, flag=flag)] if left else []
    merged, last = Merged(task=task.id, base=base, commit=commit, batch=batch), ctx.run.landed
    overtaken = last is not None and last != new and ctx.mirror_at(tip).git.holds(last, new)
    return Done(merged.but(overtaken=overtaken), flags)
