"""Keeping a local repository in step with what people do to its pull requests on the forge."""

from activities.step.context import StepContext
from nightcrew.core.commit_messages import merge_message
from nightcrew.core.errors import BadInput
from nightcrew.core.names import branch_name
from nightcrew.core.state.events import Outdated, PullSeen
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import listed
from nightcrew.core.values import GitId
from nightcrew.forge.feedback import ended_state
from nightcrew.forge.registry import open_forge
from nightcrew.journal.attempts import Done
from nightcrew.workspace.git.changes import ScratchRepo, open_scratch_repo
from nightcrew.workspace.git.command import Git, GitError
from nightcrew.workspace.git.remote import Remote
from nightcrew.workspace.git.repository import Repository


def remote_of(ctx: StepContext, scratch: Git | None = None) -> Remote:
    return Remote.of(ctx.repository, ctx.run.settings.forge.remote, scratch)


def upstream_of(run: Run, repository: Repository, scratch: Git | None = None) -> Remote:
    """The remote that has the base. Unless the branches go to a fork, it has those too."""
    return Remote.of(repository, run.pins.base_remote, scratch)


def is_unasked_revision(ctx: StepContext) -> bool:
    task = ctx.task
    return bool(
        ctx.run.settings.follow and task.delivery.pull_request and not task.following.by_hand
    )


def ended_meanwhile(ctx: StepContext) -> Done | None:
    """A revision that no person asked for is not pushed to a pull request that has ended."""
    task, known = ctx.task, ctx.task.delivery.pull_request
    if not (known and is_unasked_revision(ctx)):
        return None
    with open_forge(ctx.run.settings.forge, ctx.variables) as forge:
        if (pull := forge.pull(known.number)).is_open:
            return None
    return Done(Outdated(task=task.id), [PullSeen(task=task.id, pull=ended_state(pull))])


def must_fetch(ctx: StepContext, scratch: ScratchRepo, commit: GitId) -> None:
    if not ctx.repository.fetch(scratch.git, commit):
        raise GitError(f"cannot fetch {commit} from {ctx.repository.location}")


def published_base(ctx: StepContext) -> GitId | None:
    """The base as the forge has it. The local one may lag, or hold unpublished commits."""
    if ctx.run.settings.deliver != "pull-request" or not ctx.repository.path:
        return None
    remote = upstream_of(ctx.run, ctx.repository)
    if tip := remote.tip(ctx.run.pins.pull_base):
        remote.fetch(tip)
    return tip


def pull_remote_commits(ctx: StepContext, task: Task) -> None:
    """Add to the task's local branch what people pushed to its pull request."""
    if not (task.delivery.pull_request and ctx.repository.path):
        return
    remote, branch = remote_of(ctx), branch_name(ctx.run.id, task.id)
    ours, theirs = ctx.repository.tip(branch), remote.tip(branch)
    if theirs is None or theirs == ours:
        return
    remote.fetch(theirs)
    with open_scratch_repo(ctx.mirror, []) as scratch:
        for commit in filter(None, (ours, theirs)):
            must_fetch(ctx, scratch, commit)
        git = scratch.git
        if ours and git.holds(ours, theirs):
            return
        pushed = task.delivery.pull_request.commit
        pushed = pushed and ctx.repository.fetch(git, pushed)
        # A fast-forward would bring back what a person has taken off the local branch.
        if ours and not (git.holds(theirs, ours) and git.holds(ours, pushed or ours)):
            theirs = _merge(ctx, task, scratch, ours, theirs, pushed)
        ctx.repository.push(git, theirs, branch)


def _merge(
    ctx: StepContext,
    task: Task,
    scratch: ScratchRepo,
    ours: GitId,
    theirs: GitId,
    pushed: GitId | None,
) -> GitId:
    shared = scratch.git.ask("merge-base", ours, theirs) or scratch.base
    if pushed and scratch.git.holds(pushed, shared):
        shared = pushed  # If a side rewrote that commit, merge only what the rewrite changed.
    tree, conflicts = scratch.three_way(shared, ours, theirs)
    if conflicts:
        branch = branch_name(ctx.run.id, task.id)
        raise BadInput(
            f"Commits that were pushed to {branch} on {ctx.run.settings.forge.remote} conflict "
            f"with the local branch, in {listed(conflicts)}. Both are left as "
            "they are. Merge them into the local branch, then use `retry`."
        )
    message = merge_message(ctx.run, "what was pushed to the pull request")
    at = task.checks.rounds[-1].at
    return ctx.committer.commit(scratch, tree, [ours, theirs], message, at)
