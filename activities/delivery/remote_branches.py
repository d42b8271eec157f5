"""Keeping a local repository in step with what people do to its pull requests on the forge."""

from activities.step.context import StepContext
from nightcrew.core.errors import BadInput
from nightcrew.core.names import branch_name
from nightcrew.core.text import listed
from nightcrew.core.values import GitId
from nightcrew.workspace.git.changes import ScratchRepo, open_scratch_repo
from nightcrew.workspace.git.command import Git, GitError
from nightcrew.workspace.git.remote import Remote


def remote_of(ctx: StepContext, scratch: Git | None = None) -> Remote:
    return Remote.of(ctx.repository, ctx.run.settings.forge.remote, scratch)


def published_base(ctx: StepContext) -> GitId | None:
    """The base as the forge has it. The local one may lag, or hold unpublished commits."""
    if ctx.run.settings.deliver != "pull-request" or not ctx.repository.path:
        return None
    remote = remote_of(ctx)
    if tip := remote.tip(ctx.run.pins.pull_base):
        remote.fetch(tip)
    return tip


def take_in_pushes(ctx: StepContext) -> None:
    """Add to the task's local branch what people pushed to its pull request."""
    if not (ctx.task.delivery.pull_request and ctx.repository.path):
        return
    remote, branch = remote_of(ctx), branch_name(ctx.run.id, ctx.task.id)
    ours, theirs = ctx.repository.tip(branch), remote.tip(branch)
    if theirs is None or theirs == ours:
        return
    remote.fetch(theirs)
    with open_scratch_repo(ctx.mirror, []) as scratch:
        for commit in filter(None, (ours, theirs)):
            if not ctx.repository.fetch(scratch.git, commit):
                raise GitError(f"cannot fetch {commit} from {ctx.repository.location}")
        if ours and scratch.git.holds(ours, theirs):
            return
        pushed = ctx.task.delivery.pull_request.commit
        pushed = pushed and ctx.repository.fetch(scratch.git, pushed)
        # A fast-forward would bring back what a person has taken off the local branch.
        if ours and not (
            scratch.git.holds(theirs, ours) and scratch.git.holds(ours, pushed or ours)
        ):
            theirs = _joined(ctx, scratch, branch, ours, theirs, pushed)
        ctx.repository.push(scratch.git, theirs, branch)


def _joined(
    ctx: StepContext,
    scratch: ScratchRepo,
    branch: str,
    ours: GitId,
    theirs: GitId,
    pushed: GitId | None,
) -> GitId:
    shared = scratch.git.ask("merge-base", ours, theirs) or scratch.base
    if pushed and scratch.git.holds(pushed, shared):
        shared = pushed  # A side that rewrote it is a change to that, and no rival of it.
    tree, conflicts = scratch.three_way(shared, ours, theirs)
    if conflicts:
        raise BadInput(
            f"Commits that were pushed to {branch} on {ctx.run.settings.forge.remote} conflict "
            f"with the local branch, in {listed(conflicts)}. Both are left as "
            "they are. Merge them into the local branch, then use `retry`."
        )
    message = "Merge what was pushed to the pull request\n"
    return scratch.commit(tree, [ours, theirs], message, ctx.task.checks.rounds[-1].at)
