"""Making a batch of approved changes, and pushing it. See `nightcrew.core.planning.batches`."""

from activities.delivery.push_outcomes import push_failure
from activities.delivery.stacked_base import base_tip, mirror_for
from activities.runtime.this_worker import this_worker
from activities.step.context import StepContext
from nightcrew.core.commit_messages import commit_message
from nightcrew.core.names import branch_name
from nightcrew.core.planning.batches import candidates, sending, size_limit, withdrawn_from
from nightcrew.core.planning.failures import Failure
from nightcrew.core.state.batches import Batch, BatchedChange, BatchPlace
from nightcrew.core.state.events import Outdated, Unbatched
from nightcrew.core.state.task import Task
from nightcrew.core.text import clip, encodable, listed
from nightcrew.core.values import GitId
from nightcrew.host.files import Cancelled
from nightcrew.journal.attempts import Done
from nightcrew.workspace.git.changes import ScratchRepo, open_scratch_repo, unplaced
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.merge import land
from nightcrew.workspace.git.packs import pack_commits, unpack
from nightcrew.workspace.git.signing import CannotSign


def make_batch(ctx: StepContext, tip: GitId) -> Batch | None:
    """None if the task must go alone. Any other that does not fit stays in the queue."""
    tasks, limit = candidates(ctx.run, ctx.task), size_limit(ctx.run, ctx.task, tip)
    if min(len(tasks), limit) < 2:
        return None
    changes: list[BatchedChange] = []
    with open_scratch_repo(ctx.mirror_at(tip), []) as scratch:
        for task in tasks:
            onto = ScratchRepo(scratch.git, changes[-1].commit if changes else tip)
            try:
                if change := _put_on(ctx, onto, task):
                    changes.append(change)
            except (GitError, CannotSign):  # Any other task meets its error in a step of its own.
                if task.id == ctx.task.id:
                    raise
            if not changes or len(changes) == limit:
                break
        if len(changes) < 2:
            return None
        pack = pack_commits(scratch.git, tip, changes[-1].commit)
    return Batch(base=tip, changes=tuple(changes), pack=ctx.keep(pack))


def _put_on(ctx: StepContext, scratch: ScratchRepo, task: Task) -> BatchedChange | None:
    """None unless its diff there is the one that was approved."""
    git, round, delivery = scratch.git, task.checks.rounds[-1], task.delivery
    assert delivery.approval
    # A branch that is gone may have been squashed in, and amended or reverted. A rebase finds out.
    if _branch_tip(ctx, task) != delivery.tip:
        return None
    if delivery.commit and git.holds(scratch.base, delivery.commit):
        return None
    start = mirror_for(ctx, task).commit
    unpack(git, [ctx.kept(round.change.pack)], like=start)
    tree, conflicts = scratch.three_way(start, round.change.tree, scratch.base)
    if conflicts or unplaced(scratch.diff(tree)) != unplaced(ctx.kept(round.change.diff)):
        return None
    message = commit_message(ctx.run, task)
    commit = ctx.committer.commit(scratch, tree, [scratch.base], message, round.at)
    return BatchedChange(
        task=task.id, patch_id=round.change.patch_id, commit=commit, approval=delivery.approval.seq
    )


def _branch_tip(ctx: StepContext, task: Task) -> GitId | None:
    return ctx.repository.tip(branch_name(ctx.run.id, task.id))


def has_branch_moved(ctx: StepContext, task: Task) -> bool:
    return _branch_tip(ctx, task) not in (task.delivery.tip, None)


def push_batch(ctx: StepContext, batch: Batch, tip: GitId) -> BatchPlace | Done | Failure:
    """The leader's place, once the whole batch is in the base. Otherwise none of it is."""
    id, base = ctx.task.id, ctx.run.pins.base
    if tip != batch.base:  # Going alone is limited by `retry.attempts`, so the queue moves on.
        return Done(Outdated(task=id))
    moved = [other for other in batch.tasks if has_branch_moved(ctx, ctx.run.tasks[other])]
    place = moved or _record_sending(ctx, batch)
    if not isinstance(place, BatchPlace):
        return Done(Unbatched(task=id, reason=f"{listed(place)} left it after it was made."))
    with open_scratch_repo(ctx.mirror_at(tip), [ctx.kept(batch.pack)]) as scratch:
        ctx.check_may_continue()
        try:
            land(ctx.repository, scratch.git, tip, batch.tip, base)
        except GitError as error:
            if (now := base_tip(ctx)) != tip:
                return place if scratch.git.holds(now, batch.tip) else Done(Outdated(task=id))
            failure = push_failure(ctx, f"The batch could not go into {base}.", error)
            if failure.fault != "permanent":
                return failure
            reason = clip(encodable(ctx.redact(failure.error)), 1_500)
            return Done(Unbatched(task=id, reason=reason, refused=True))
    return place


def _record_sending(ctx: StepContext, batch: Batch) -> BatchPlace | list[str]:
    """Or else the tasks that have left. In one transaction, so that no `drop` falls between."""
    with this_worker().journal.write() as tx:
        if not ctx.attempt.may_continue(run := tx.run(ctx.run.id)):
            raise Cancelled
        if gone := withdrawn_from(run, batch, ctx.task):
            return gone
        run = tx.append(run.id, sending(run, batch, ctx.task))
    place = run.tasks[ctx.task.id].delivery.sent_in
    assert place
    return place
