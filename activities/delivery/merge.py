"""Merging an approved change into the base."""

from temporalio import activity

from activities.delivery.branch import commit_change, push_failure, scratch_with_change
from activities.delivery.stacked_base import base_tip
from activities.step.attempt import in_thread, run_step
from activities.step.context import StepContext
from nightcrew.core.names import branch_name
from nightcrew.core.planning.failures import Failure
from nightcrew.core.planning.plans import Step, TaskPlan
from nightcrew.core.state.events import Merged, Outdated, TaskFlagged
from nightcrew.core.text import listed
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
    task, base, tip = ctx.task, ctx.run.pins.base, base_tip(ctx)
    with scratch_with_change(ctx) as scratch:
        commit = commit_change(ctx, scratch, [scratch.base])
        if tip != scratch.base:
            commit = earlier_attempt(scratch.git, commit, tip)
        if not scratch.git.holds(tip, commit):
            branch = ctx.repository.tip(branch_name(ctx.run.id, task.id))
            moved = tip != scratch.base or branch not in (task.delivery.tip, None)
            if moved or task.steering.pending:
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
    try:
        left = update_checkouts(ctx.repository, scratch.base, commit, base)
    except GitError as error:
        what = f"The change is in {base}, but your checkout lacks it until you `retry`."
        return push_failure(ctx, what, error)
    flag = f"What you did while it landed was kept, so these lack the change: {listed(left)}"
    flags = [TaskFlagged(task=task.id, flag=flag)] if left else []
    return Done(Merged(task=task.id, base=base, commit=commit), flags)
