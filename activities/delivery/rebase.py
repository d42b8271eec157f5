"""Catching a task up with what has moved meanwhile: its base, its branch, and what it follows."""

from temporalio import activity

from activities.delivery.remote_branches import take_in_pushes
from activities.delivery.stacked_base import base_tip, find_stacked_base
from activities.prepare import prepare_on
from activities.runtime.context import context
from activities.step.attempt import in_thread, run_step
from activities.step.context import StepContext
from activities.tools.submit import describe_change
from nightcrew.core.names import branch_name
from nightcrew.core.planning.plans import Step, TaskPlan
from nightcrew.core.state.events import Delivered, Inherited, Joined, Merged, Rebased, Submitted
from nightcrew.core.values import GitId
from nightcrew.journal.attempts import Done
from nightcrew.workspace.git.changes import ScratchRepo, open_scratch_repo
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.history import History
from nightcrew.workspace.git.packs import pack_between, unpack


@activity.defn(name="sync")
async def rebase(step: Step) -> TaskPlan:
    return await run_step(step, in_thread(_rebase))


def _rebase(ctx: StepContext) -> Done:
    take_in_pushes(ctx)
    task, newest = ctx.task, base_tip(ctx)
    footed, footing = find_stacked_base(ctx) if task.spec.after else (None, None)
    if (
        ctx.run.fork and task.files.start and task.files.start.footing
    ):  # It stays on the work that it found.
        footed, footing = ctx.mirror, task.files.start.footing
    tip = ctx.repository.tip(branch_name(ctx.run.id, task.id))
    with open_scratch_repo(ctx.mirror, ctx.packs()) as old:
        base, tree, conflicts = _catch_up(ctx, old, footed.commit if footed else newest, tip)
        for_the_coder, whole = task.steering.revising or bool(conflicts), old.git.tree_of(newest)
        # A person may have merged it, together with the earlier work of a task that it follows.
        taken = (
            footed
            and not task.steering.revising
            and _catch_up(ctx, old, newest, tip)[1:] == (whole, [])
        )
        if taken or (not for_the_coder and tree == whole):  # It is in the base already.
            return Done(Merged(task=task.id, base=ctx.run.pins.base, commit=newest))
        for_the_coder |= tree == old.git.tree_of(base)  # A task that it follows has done its work.
        # `setup` has the network, so it runs on the base alone and never on the agents' work.
        start = prepare_on(ctx, footed or ctx.mirror_at(base), footing)
        scratch = ScratchRepo(old.git, base)
        unpack(scratch.git, [ctx.kept(start.pack)] if start.pack else [], like=base)
        snapshot = scratch.as_snapshot(start.snapshot, tree)
        changed = snapshot != start.snapshot
        return Done(
            Rebased(
                task=task.id,
                start=start,
                snapshot=snapshot,
                pack=ctx.keep(pack_between(scratch.git, start.snapshot, snapshot))
                if changed
                else None,
                tip=tip,
                tip_files=(
                    scratch.git.tree_of(tip),
                    ctx.keep(scratch.pack(scratch.git.tree_of(tip))),
                )
                if tip
                else None,
                conflicts=tuple(conflicts[:50]),
                change=None if for_the_coder else describe_change(ctx, scratch, snapshot, tree),
            )
        )


def _catch_up(
    ctx: StepContext, scratch: ScratchRepo, onto: GitId, tip: GitId | None
) -> tuple[GitId, GitId, list[str]]:
    """The task's new base, its work on that base, and the files in conflict."""
    task = ctx.task
    assert task.files.start and task.files.snapshot
    if (
        task.delivery.merged
    ):  # The base holds its work, and has the last word on what became of that.
        base, tree = onto, scratch.git.tree_of(onto)
    else:
        snapshot = (
            task.files.snapshot
            if task.steering.revising
            else task.checks.rounds[-1].change.snapshot
        )
        base, tree = scratch.base, scratch.deliverable(task.files.start.snapshot, snapshot)
    conflicts: list[str] = []
    if tip:
        if not ctx.repository.fetch(scratch.git, tip):
            raise GitError(f"cannot fetch {tip} from {ctx.repository.location}")
        shared = scratch.git.ask("merge-base", tip, onto)
        if tip != task.delivery.tip:
            seen = task.delivery.tip and (
                ctx.repository.fetch(scratch.git, task.delivery.tip) or _seen(ctx, scratch)
            )
            tree, conflicts = scratch.three_way(seen or shared or base, tree, tip)
        if shared and scratch.git.holds(shared, base):
            base = shared
    elif (
        task.delivery.tip
        and not task.delivery.merged
        and History(scratch.git, onto, base).has_work_of(ctx.run.id, task.id)
    ):
        # The branch was merged and deleted, perhaps amended first. Only what came since is new.
        base = ctx.repository.fetch(scratch.git, task.delivery.tip) or _seen(ctx, scratch) or base
    chained = task.spec.after or task.files.start.footing
    if ctx.run.settings.deliver == "branch" and tip and not chained:
        return base, tree, conflicts
    tree, more = scratch.three_way(base, tree, onto)
    return onto, tree, sorted({*conflicts, *more})


def _seen(ctx: StepContext, scratch: ScratchRepo) -> GitId | None:
    """The tree of its branch as the task last wrote or read it, where git has dropped that."""
    submitted = seen = None
    for record in context().journal.records(ctx.run.id):
        event = record.event.event if isinstance(record.event, Inherited) else record.event
        if (
            isinstance(event, Submitted | Joined | Rebased | Delivered)
            and event.task == ctx.task.id
        ):
            if isinstance(event, Delivered):
                seen = submitted
            elif event.change:
                submitted = event.change.tree, event.change.pack
            if isinstance(event, Rebased):
                seen = event.tip_files
    if seen is None:
        return None
    unpack(scratch.git, [ctx.kept(seen[1])], like=scratch.base)
    return seen[0]
