"""The commit from which a chained task starts: the accepted work of those that it follows."""

from activities.delivery.remote_branches import published_base
from activities.runtime.this_worker import this_worker
from activities.step.context import StepContext
from nightcrew.core.commit_messages import commit_message, merge_message
from nightcrew.core.errors import BadInput
from nightcrew.core.names import branch_name
from nightcrew.core.state.evidence import Followed, StackedBase
from nightcrew.core.state.task import Task
from nightcrew.core.text import listed
from nightcrew.core.values import GitId
from nightcrew.workspace.git.changes import ScratchRepo, open_scratch_repo
from nightcrew.workspace.git.mirror import Mirror, mirror_of
from nightcrew.workspace.git.packs import pack_commits, unpack


def base_tip(ctx: StepContext) -> GitId:
    base = ctx.run.pins.base
    tip = published_base(ctx) or ctx.repository.tip(base)
    if tip is None and ctx.run.settings.deliver == "merge":
        raise BadInput(f"The base branch {base} is gone from {ctx.repository.location}.")
    return (ctx.mirror_at(tip) if tip else ctx.mirror.at_user_commit).commit


def find_stacked_base(ctx: StepContext) -> tuple[Mirror, StackedBase]:
    earlier = ctx.run.followed(ctx.task)
    # Merged work is taken from the base, where it may have been changed since.
    unmerged = {task.id: task for task in earlier if not task.delivery.merged}
    seen = ctx.task.following.seen
    onto_base = ctx.task.delivery.merged or (seen and seen.base == ctx.run.pins.pull_base)
    roots = [base_tip(ctx)] if onto_base or len(unmerged) < len(earlier) else []
    mirrors = [ctx.mirror, *(mirror_for(ctx, task) for task in unmerged.values())]
    roots += [mirror.at_user_commit.commit for mirror in mirrors]
    with open_scratch_repo(ctx.mirror, []) as scratch:
        trusted = _heads(scratch, roots)[0]
        commits = {id: _commit_of(ctx, scratch, task) for id, task in unmerged.items()}
        commit = _merge(ctx, scratch, _heads(scratch, [trusted, *commits.values()]))
        pack = pack_commits(scratch.git, trusted, commit)
    follows = {
        task.id: Followed(
            patch_id=task.checks.rounds[-1].change.patch_id,
            commit=_delivered(task) or commits[task.id],
        )
        for task in earlier
    }
    mirror = ctx.mirror_at(trusted)
    if commit == trusted:
        return mirror, StackedBase(trusted=trusted, pack=None, follows=follows)
    stacked_base = StackedBase(trusted=trusted, pack=ctx.keep(pack), follows=follows)
    return mirror.extended(commit, lambda: pack), stacked_base


def mirror_for(ctx: StepContext, task: Task) -> Mirror:
    assert task.files.start
    return mirror_of(
        this_worker().home, ctx.repository, task.files.start, this_worker().journal.blob, ctx.cancel
    )


def _delivered(task: Task) -> GitId | None:
    return task.delivery.commit if task.written else None


def _commit_of(ctx: StepContext, scratch: ScratchRepo, task: Task) -> GitId:
    """The one on its branch. If it has none yet, or no longer, the one that it would write."""
    assert task.files.start
    round = task.checks.rounds[-1]
    unpack(scratch.git, [ctx.kept(round.change.pack)], like=scratch.base)
    message = commit_message(ctx.run, task)
    own = ctx.committer.commit(
        scratch, round.change.tree, [task.files.start.commit], message, round.at
    )
    if delivered := _delivered(task):
        tip = ctx.repository.tip(branch_name(ctx.run.id, task.id))
        latest = tip if tip and tip != task.delivery.tip else delivered  # A person may amend it.
        if latest != own:
            return ctx.repository.fetch(scratch.git, latest) or own
    return own


def _heads(scratch: ScratchRepo, commits: list[GitId]) -> list[GitId]:
    """Those that are not an ancestor of another, in their order."""
    heads = scratch.git.line("merge-base", "--independent", *commits).split()
    return [commit for commit in dict.fromkeys(commits) if commit in heads]


def _merge(ctx: StepContext, scratch: ScratchRepo, heads: list[GitId]) -> GitId:
    names, joined = ctx.task.spec.after, heads[0]
    at = max(task.checks.rounds[-1].at for task in ctx.run.followed(ctx.task))
    for head in heads[1:]:
        tree, conflicts = scratch.merged(joined, head)
        if conflicts:
            raise BadInput(
                f"The work that it is after ({listed(names)}) conflicts in {listed(conflicts)}. "
                "Put one of those tasks `after` the other and use `retry --reload-config`, or "
                "`steer` one of them."
            )
        message = merge_message(ctx.run, f"the work of {', '.join(names)}")
        joined = ctx.committer.commit(scratch, tree, [joined, head], message, at)
    return joined
