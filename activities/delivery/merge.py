"""Merging an approved change into the base, alone or in a batch."""

from temporalio import activity

from activities.delivery.batch import has_branch_moved, make_batch, push_batch
from activities.delivery.branch import commit_change, scratch_with_change
from activities.delivery.push_outcomes import batch_outcome, has_landed, landed, push_failure
from activities.delivery.stacked_base import base_tip
from activities.step.attempt import in_thread, run_step
from activities.step.context import StepContext
from nightcrew.core.planning.failures import Failure
from nightcrew.core.planning.plans import Step, TaskPlan
from nightcrew.core.state.batches import BatchPlace
from nightcrew.core.state.events import Batched, Outdated
from nightcrew.core.values import GitId
from nightcrew.journal.attempts import Done
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.commits import earlier_attempt
from nightcrew.workspace.git.merge import land


@activity.defn(name="merge")
async def merge_branch(step: Step) -> TaskPlan:
    return await run_step(step, in_thread(_merge))


def _merge(ctx: StepContext) -> Done | Failure:
    """Every attempt makes the same commit, and reads the base's ref before it acts.

    An attempt that was given up on may still push, but only that same fast-forward.
    """
    delivery, tip = ctx.task.delivery, base_tip(ctx)
    if (place := delivery.sent_in) and (not delivery.batch or has_landed(ctx, tip, place)):
        return batch_outcome(ctx, tip, place)
    if delivery.batch:
        pushed = push_batch(ctx, delivery.batch, tip)
        if isinstance(pushed, BatchPlace):
            return landed(ctx, tip, pushed.base, pushed.commit, pushed)
        return pushed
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
    return landed(ctx, tip, scratch.base, commit)
