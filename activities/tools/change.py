"""Describing a snapshot as the change that is tested, reviewed and delivered."""

from activities.step.context import StepContext
from nightcrew.core.review.hunks import widened
from nightcrew.core.state.evidence import Change
from nightcrew.core.values import GitId
from nightcrew.workspace.git.changes import ScratchRepo, readable, unplaced
from nightcrew.workspace.git.packs import unpack

_WIDENED_UP_TO = 200_000


def describe_change(ctx: StepContext, scratch: ScratchRepo, snapshot: GitId, tree: GitId) -> Change:
    stat, diff = scratch.stat(scratch.base, tree), scratch.diff(tree)
    redacted = ctx.redact(text := readable(diff))
    is_small = len(diff) <= _WIDENED_UP_TO
    return Change(
        snapshot=snapshot,
        tree=tree,
        pack=ctx.keep(scratch.pack(tree)),
        diff=ctx.keep(diff),
        patch_id=_unchanged_id(ctx, scratch, tree, diff) or scratch.patch_id(diff),
        files=tuple(stat.files),
        added=stat.added,
        removed=stat.removed,
        redacted=None if redacted == text else ctx.keep(redacted),
        widened=ctx.keep(widened(ctx.redact(scratch.whole_diff(tree)))) if is_small else None,
    )


def _unchanged_id(ctx: StepContext, scratch: ScratchRepo, tree: GitId, diff: bytes) -> str | None:
    """The last submission's id, if this is that change, at most moved onto a newer base."""
    task = ctx.task
    assert task.files.start
    last = task.checks.rounds[-1].change if task.checks.rounds else None
    if not last or unplaced(ctx.kept(last.diff)) != unplaced(diff):
        return None
    if last.tree != tree and task.files.start.commit != scratch.base:
        unpack(scratch.git, [ctx.kept(last.pack)], like=tree)
        same = scratch.three_way(task.files.start.commit, last.tree, scratch.base) == (tree, [])
    else:
        same = last.tree == tree
    return last.patch_id if same else None
