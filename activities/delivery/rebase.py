"""Rebasing a task when its base, its branch or a task that it follows has moved."""

from temporalio import activity

from activities.delivery.remote_branches import must_fetch, pull_remote_commits
from activities.delivery.stacked_base import base_tip, find_stacked_base
from activities.prepare import prepare_on
from activities.runtime.this_worker import this_worker
from activities.step.attempt import in_thread, run_step
from activities.step.context import StepContext
from activities.tools.change import describe_change
from nightcrew.core.names import branch_name
from nightcrew.core.planning.plans import Step, TaskPlan
from nightcrew.core.state import events as e
from nightcrew.core.values import GitId
from nightcrew.journal.attempts import Done
from nightcrew.workspace.git.changes import ScratchRepo, open_scratch_repo
from nightcrew.workspace.git.history import History
from nightcrew.workspace.git.packs import pack_between, unpack


@activity.defn(name="sync")
async def rebase(step: Step) -> TaskPlan:
    return await run_step(step, in_thread(_rebase))


def _rebase(ctx: StepContext) -> Done:
    unmerged = (
        t for t in ctx.run.followed(ctx.task) if t.status == "done" and not t.delivery.merged
    )
    for pushed_to in (ctx.task, *unmerged):
        pull_remote_commits(ctx, pushed_to)
    task, newest = ctx.task, base_tip(ctx)
    stack, stacked_base = find_stacked_base(ctx) if ctx.run.followed(task) else (None, None)
    if ctx.run.fork and task.stacked_base:  # A fork stays on the work that it started from.
        stack, stacked_base = ctx.mirror, task.stacked_base
    tip, revising = ctx.repository.tip(branch_name(ctx.run.id, task.id)), task.steering.revising
    with open_scratch_repo(ctx.mirror, ctx.packs()) as old:
        git, newest_tree = old.git, old.git.tree_of(newest)
        base, tree, conflicts = _move_onto(ctx, old, stack.commit if stack else newest, tip)
        # A person may have merged it, alone or with the work of a task that it follows.
        if not revising and (
            (stack and _move_onto(ctx, old, newest, tip)[1:] == (newest_tree, []))
            or (tree, conflicts) == (newest_tree, [])
        ):
            return Done(e.Merged(task=task.id, base=ctx.run.pins.base, commit=newest))
        # If no change is left, a task that it follows has done its work.
        needs_coder = revising or conflicts or tree == git.tree_of(base)
        # `setup` has the network, so it runs on the base alone and never on the agents' work.
        start = prepare_on(ctx, stack or ctx.mirror_at(base), stacked_base)
        scratch = ScratchRepo(git, base)
        unpack(git, [ctx.kept(start.pack)] if start.pack else [], like=base)
        snapshot = scratch.as_snapshot(start.snapshot, tree)
        changed, tip_tree = snapshot != start.snapshot, git.tree_of(tip) if tip else None
        rebased = e.Rebased(
            task=task.id,
            start=start,
            snapshot=snapshot,
            pack=ctx.keep(pack_between(git, start.snapshot, snapshot)) if changed else None,
            tip=tip,
            tip_files=(tip_tree, ctx.keep(scratch.pack(tip_tree))) if tip_tree else None,
            conflicts=tuple(conflicts[:50]),
            change=None if needs_coder else describe_change(ctx, scratch, snapshot, tree),
        )
    return Done(rebased)


def _move_onto(
    ctx: StepContext, scratch: ScratchRepo, onto: GitId, tip: GitId | None
) -> tuple[GitId, GitId, list[str]]:
    """The task's new base, its work on that base, and the files in conflict."""
    task, files, delivery = ctx.task, ctx.task.files, ctx.task.delivery
    assert files.start and files.snapshot
    if delivery.merged:  # The base holds its work, with whatever has been done to that since.
        base, tree = onto, scratch.git.tree_of(onto)
    else:
        work = files.snapshot if task.steering.revising else task.checks.rounds[-1].change.snapshot
        base, tree = scratch.base, scratch.deliverable(files.start.snapshot, work)
    conflicts: list[str] = []
    if tip:
        must_fetch(ctx, scratch, tip)
        shared = scratch.git.ask("merge-base", tip, onto)
        if tip != delivery.tip:
            ancestor = _last_known_tip(ctx, scratch) or shared or base
            tree, conflicts = scratch.three_way(ancestor, tree, tip)
        if shared and scratch.git.holds(shared, base):
            base = shared
    elif (
        delivery.tip
        and not delivery.merged
        and History(scratch.git, onto, base).has_work_of(ctx.run.id, task.id)
    ):
        # The branch was merged and deleted, perhaps amended first. Only what came since is new.
        base = _last_known_tip(ctx, scratch) or base
    if ctx.run.settings.deliver == "branch" and tip and not (task.spec.after or task.stacked_base):
        return base, tree, conflicts
    tree, more = scratch.three_way(base, tree, onto)
    return onto, tree, sorted({*conflicts, *more})


def _last_known_tip(ctx: StepContext, scratch: ScratchRepo) -> GitId | None:
    """Its branch as the task last wrote or read it. If git has dropped that, the journal's tree."""
    if not (tip := ctx.task.delivery.tip) or ctx.repository.fetch(scratch.git, tip):
        return tip
    submitted = seen = None
    for record in this_worker().journal.records(ctx.run.id):
        event = record.original
        if not isinstance(event, e.TaskFact) or event.task != ctx.task.id:
            continue
        if isinstance(event, e.Submitted | e.Joined | e.Rebased) and event.change:
            submitted = event.change.tree, event.change.pack
        if isinstance(event, e.Tested) and event.rewrite:
            submitted = event.rewrite.change.tree, event.rewrite.change.pack
        if isinstance(event, e.Delivered | e.Rebased):
            seen = event.tip_files if isinstance(event, e.Rebased) else submitted
    if seen is None:
        return None
    tree, pack = seen
    unpack(scratch.git, [ctx.kept(pack)], like=scratch.base)
    return tree
