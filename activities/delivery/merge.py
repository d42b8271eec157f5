"""Merging an approved change into the base, alone or in a batch."""

from temporalio import activity

from activities.delivery.batch import has_branch_moved, make_batch, push_batch
from activities.delivery.branch import commit_change, push_failure, scratch_with_change
from activities.delivery.stacked_base import base_tip
from activities.step.attempt import in_thread, run_step
from activities.step.context import StepContext
from nightcrew.core.planning.failures import Failure
from nightcrew.core.planning.plans import Step, TaskPlan
from nightcrew.core.state.batches import BatchPlace
from nightcrew.core.state.events import Batched, Merged, Outdated, TaskFlagged, Unbatched
from nightcrew.core.text import listed
from nightcrew.core.values import GitId
from nightcrew.journal.attempts import Done
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.commits import earlier_attempt
from nightcrew.workspace.git.merge import land, update_checkouts


@activity.defn(name="merge")
async def merge_branch(step: Step) -> TaskPlan:
    return await run_step(step, in_thread(_merge))


def _merge(ctx: StepContext) -> Done | Failure:
    """Every attempt makes the same commit, and reads the base's ref before it acts.

    An attempt that was given up on may still push, but only that same fast-forward.
    """
    delivery, tip = ctx.task.delivery, base_tip(ctx)
    if (place := delivery.sent_in) and ctx.mirror_at(tip).git.holds(tip, place.tip):
        return _landed(ctx, tip, place.base, place.commit, place)
    if delivery.batch:
        pushed = push_batch(ctx, delivery.batch, tip)
        if isinstance(pushed, BatchPlace):
            return _landed(ctx, tip, pushed.base, pushed.commit, pushed)
        return pushed
    if place:
        return Done(Unbatched(task=ctx.task.id, reason="The batch did not land."))
    return _merge_alone(ctx, tip)


def _merge_alone(ctx: StepContext, tip: GitId) -> Done | Failure:
    """Only onto the commit on which it was tested. If the base has moved, it may lead a batch."""
    task, base = ctx.task, ctx.run.pins.base
    with scratch_with_change(ctx) as scratch:
        commit = commit_change(ctx, scratch, [scratch.base])
        if tip != scratch.base:
            commit = earlier_attempt(scratch.git, commit, tip)
        if not scratch.git.holds(tip, commit):
            if tip != scratch.base and (batch := make_batch(ctx, tip)):
                return Done(Batched(task=task.id, batch=batch))
            if tip != scratch.base or has_branch_moved(ctx, task) or task.steering.pending:
                return Done(Outdated(task=task.id))
            ctx.check_may_continue()
            try:
                land(ctx.repository, scratch.git, tip, commit, base)
            except GitError as error:
                if (now := base_tip(ctx)) == tip:
                    what = f"The approved change could not go into {base}."
                    return push_failure(ctx, what, error)
                if not scratch.git.holds(now, commit):
                    return Done(Outdated(task=task.id))
    return _landed(ctx, tip, scratch.base, commit)


def _landed(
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
