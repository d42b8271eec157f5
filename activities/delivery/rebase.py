"""Catching a task up with what has moved meanwhile: its base, its branch, and what it follows."""

from temporalio import activity

from activities.delivery.remote_branches import take_in_pushes
from activities.delivery.stacked_base import base_tip, find_footing
from activities.prepare import prepare_on
from activities.runtime.context import context
from activities.step.attempt import in_thread, take_step
from activities.step.context import Job
from activities.tools.submit import describe_change
from nightcrew.core.names import branch_name
from nightcrew.core.planning.plans import Step, TaskPicture
from nightcrew.core.state.events import Delivered, Inherited, Joined, Merged, Submitted, Synced
from nightcrew.core.values import GitId
from nightcrew.journal.attempts import Done
from nightcrew.workspace.git.arrivals import History
from nightcrew.workspace.git.changes import Bench, open_bench
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.packs import pack_between, unpack


@activity.defn(name="sync")
async def sync(step: Step) -> TaskPicture:
    return await take_step(step, in_thread(_sync))


def _sync(job: Job) -> Done:
    take_in_pushes(job)
    task, newest = job.task, base_tip(job)
    footed, footing = find_footing(job) if task.spec.after else (None, None)
    if job.run.fork and task.start and task.start.footing:  # It stays on the work that it found.
        footed, footing = job.mirror, task.start.footing
    tip = job.repository.tip(branch_name(job.run.id, task.id))
    with open_bench(job.mirror, job.packs()) as old:
        base, tree, conflicts = _catch_up(job, old, footed.commit if footed else newest, tip)
        for_the_coder, whole = task.revising or bool(conflicts), old.git.tree_of(newest)
        # A person may have merged it, together with the earlier work of a task that it follows.
        taken = footed and not task.revising and _catch_up(job, old, newest, tip)[1:] == (whole, [])
        if taken or (not for_the_coder and tree == whole):  # It is in the base already.
            return Done(Merged(task=task.id, base=job.run.pins.base, commit=newest))
        for_the_coder |= tree == old.git.tree_of(base)  # A task that it follows has done its work.
        # `setup` has the network, so it runs on the base alone and never on the agents' work.
        start = prepare_on(job, footed or job.mirror_at(base), footing)
        bench = Bench(old.git, base)
        unpack(bench.git, [job.kept(start.pack)] if start.pack else [], like=base)
        snapshot = bench.as_snapshot(start.snapshot, tree)
        changed = snapshot != start.snapshot
        return Done(
            Synced(
                task=task.id,
                start=start,
                snapshot=snapshot,
                pack=job.keep(pack_between(bench.git, start.snapshot, snapshot))
                if changed
                else None,
                tip=tip,
                tip_files=(bench.git.tree_of(tip), job.keep(bench.pack(bench.git.tree_of(tip))))
                if tip
                else None,
                conflicts=tuple(conflicts[:50]),
                change=None if for_the_coder else describe_change(job, bench, snapshot, tree),
            )
        )


def _catch_up(
    job: Job, bench: Bench, onto: GitId, tip: GitId | None
) -> tuple[GitId, GitId, list[str]]:
    """The task's new base, its work on that base, and the files in conflict."""
    task = job.task
    assert task.start and task.snapshot
    if task.merged:  # The base holds its work, and has the last word on what became of that.
        base, tree = onto, bench.git.tree_of(onto)
    else:
        snapshot = task.snapshot if task.revising else task.rounds[-1].change.snapshot
        base, tree = bench.base, bench.deliverable(task.start.snapshot, snapshot)
    conflicts: list[str] = []
    if tip:
        if not job.repository.fetch(bench.git, tip):
            raise GitError(f"cannot fetch {tip} from {job.repository.location}")
        shared = bench.git.ask("merge-base", tip, onto)
        if tip != task.tip:
            seen = task.tip and (job.repository.fetch(bench.git, task.tip) or _seen(job, bench))
            tree, conflicts = bench.three_way(seen or shared or base, tree, tip)
        if shared and bench.git.holds(shared, base):
            base = shared
    elif (
        task.tip
        and not task.merged
        and History(bench.git, onto, base).has_work_of(job.run.id, task.id)
    ):
        # The branch was merged and deleted, perhaps amended first. Only what came since is new.
        base = job.repository.fetch(bench.git, task.tip) or _seen(job, bench) or base
    chained = task.spec.after or task.start.footing
    if job.run.settings.deliver == "branch" and tip and not chained:
        return base, tree, conflicts
    tree, more = bench.three_way(base, tree, onto)
    return onto, tree, sorted({*conflicts, *more})


def _seen(job: Job, bench: Bench) -> GitId | None:
    """The tree of its branch as the task last wrote or read it, where git has dropped that."""
    submitted = seen = None
    for record in context().journal.records(job.run.id):
        event = record.event.event if isinstance(record.event, Inherited) else record.event
        if isinstance(event, Submitted | Joined | Synced | Delivered) and event.task == job.task.id:
            if isinstance(event, Delivered):
                seen = submitted
            elif event.change:
                submitted = event.change.tree, event.change.pack
            if isinstance(event, Synced):
                seen = event.tip_files
    if seen is None:
        return None
    unpack(bench.git, [job.kept(seen[1])], like=bench.base)
    return seen[0]
