"""Writing a task's branch in the user's repository. A branch only ever moves forward."""

from contextlib import AbstractContextManager, suppress

from temporalio import activity

from activities.delivery.push_outcomes import batch_outcome, push_failure
from activities.delivery.remote_branches import ended_meanwhile, pull_remote_commits
from activities.delivery.stacked_base import base_tip
from activities.step.attempt import in_thread, run_step
from activities.step.context import StepContext
from nightcrew.core.commit_messages import commit_message, revision_message
from nightcrew.core.names import branch_name
from nightcrew.core.planning.dependencies import unreleased
from nightcrew.core.planning.failures import Failure
from nightcrew.core.planning.plans import Step, TaskPlan
from nightcrew.core.state.events import (
    Delivered,
    Merged,
    Outdated,
    PartialWorkSaved,
    TaskFlagged,
    TaskShelved,
)
from nightcrew.core.text import encodable, listed, one_line
from nightcrew.core.values import GitId
from nightcrew.forge.errors import ForgeError
from nightcrew.journal.attempts import Done
from nightcrew.workspace.git.changes import ScratchRepo, open_scratch_repo
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.commits import earlier_attempt
from nightcrew.workspace.git.partial_work import PartialWork
from nightcrew.workspace.git.signing import CannotSign


@activity.defn(name="deliver")
async def deliver_branch(step: Step) -> TaskPlan:
    return await run_step(step, in_thread(_deliver))


@activity.defn(name="bank")
async def save_partial_work(step: Step) -> TaskPlan:
    return await run_step(step, in_thread(_save_partial_work))


def scratch_with_change(ctx: StepContext) -> AbstractContextManager[ScratchRepo]:
    return open_scratch_repo(ctx.mirror, [ctx.kept(ctx.task.checks.rounds[-1].change.pack)])


def commit_change(ctx: StepContext, scratch: ScratchRepo, parents: list[GitId]) -> GitId:
    compose = commit_message if parents == [scratch.base] else revision_message
    round, message = ctx.task.checks.rounds[-1], compose(ctx.run, ctx.task)
    return ctx.committer.commit(scratch, round.change.tree, parents, message, round.at)


def _push(ctx: StepContext, scratch: ScratchRepo, commit: GitId, branch: str) -> Failure | None:
    ctx.check_may_continue()
    try:
        ctx.repository.push(scratch.git, commit, branch)
    except GitError as error:
        return push_failure(ctx, f"The branch {branch} could not be written.", error)
    return None


def _deliver(ctx: StepContext) -> Done | Failure:
    """A batch may land before a gated task has its branch. The base then says how the task ends."""
    if not (place := ctx.task.delivery.sent_in):
        return _write_branch(ctx)
    try:
        written = _write_branch(ctx)
    except (GitError, CannotSign) as error:
        why = f"Its branch could not be written. {error}"
    else:
        if isinstance(written, Done):
            return written
        why = written.error
    result = batch_outcome(ctx, base_tip(ctx), place)
    if isinstance(result, Done) and isinstance(result.outcome, Merged):
        flag = TaskFlagged(task=ctx.task.id, flag=one_line(encodable(ctx.redact(why)), 500))
        return Done(result.outcome, [*result.also, flag])
    return result


def _write_branch(ctx: StepContext) -> Done | Failure:
    with suppress(ForgeError):  # The next step asks again, and knows what to do about that.
        if not ctx.repository.path and (ended := ended_meanwhile(ctx)):
            return ended
    pull_remote_commits(ctx, ctx.task)
    task, branch = ctx.task, branch_name(ctx.run.id, ctx.task.id)
    tip = ctx.repository.tip(branch)
    known = task.delivery.tip if tip else None
    with scratch_with_change(ctx) as scratch:
        if known and not ctx.repository.fetch(scratch.git, known):
            return Done(Outdated(task=task.id))
        commit = _next_commit(ctx, scratch, known)
        fetched = tip and ctx.repository.fetch(scratch.git, tip)
        written = fetched and scratch.git.holds(fetched, commit)
        if fetched and fetched != known and not written:
            found = earlier_attempt(scratch.git, commit, fetched)
            commit, written = found, found != commit
        if not written:
            if known and tip != known:  # A person has added to it.
                return Done(Outdated(task=task.id))
            if failure := _push(ctx, scratch, commit, branch):
                return failure
    onward = ctx.run.settings.deliver != "branch"
    return Done(Delivered(task=task.id, branch=branch, commit=commit, onward=onward))


def _next_commit(ctx: StepContext, scratch: ScratchRepo, tip: GitId | None) -> GitId:
    """A revision goes on top of the branch, and brings in the base if that has moved."""
    if tip is None or scratch.git.holds(scratch.base, tip):
        return commit_change(ctx, scratch, [scratch.base])
    if not scratch.git.holds(tip, scratch.base):
        return commit_change(ctx, scratch, [tip, scratch.base])
    same = scratch.git.tree_of(tip) == ctx.task.checks.rounds[-1].change.tree
    return tip if same else commit_change(ctx, scratch, [tip])


def _save_partial_work(ctx: StepContext) -> Done | Failure:
    task = ctx.task

    def saved(branch: str | None, commit: GitId | None, remark: str = "") -> Done:
        shelved = TaskShelved(task=task.id, reason=f"{task.ending or ''} {remark}".strip())
        return Done(PartialWorkSaved(task=task.id, branch=branch, commit=commit), [shelved])

    start = task.files.start
    if task.written or not start or task.files.snapshot in (None, start.snapshot):
        return saved(task.delivery.branch, task.delivery.commit)
    if held := unreleased(ctx.run, task):
        why = f"It has no partial branch, which would let out unapproved work of {listed(held)}."
        return saved(task.delivery.branch, task.delivery.commit, why)
    with open_scratch_repo(ctx.mirror, ctx.packs()) as scratch:
        work = PartialWork(scratch, ctx.run, task, ctx.secrets)
        branch, commit = work.commit(ctx.repository, task.declined_at)
        if failure := _push(ctx, scratch, commit, branch):
            return failure
    left_off = f"Gated paths and files with a secret are left off {branch}: {listed(work.withheld)}"
    return saved(branch, commit, left_off if work.withheld else "")
