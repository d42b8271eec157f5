"""Turning a snapshot into the change that is tested, reviewed and delivered."""

import re
from collections.abc import Sequence

from activities.step.context import StepContext
from activities.testing.suite import Suite
from activities.tools.markers import check_no_marker_is_added
from nightcrew.core.errors import BadInput
from nightcrew.core.state.events import Submitted
from nightcrew.core.state.evidence import Change
from nightcrew.core.text import listed, one_line
from nightcrew.core.values import GitId
from nightcrew.workspace.git.changes import ScratchRepo, open_scratch_repo, readable, unplaced
from nightcrew.workspace.git.lfs import check_none_in_lfs
from nightcrew.workspace.git.packs import unpack


def submit(ctx: StepContext, summary: str) -> Submitted:
    """Raises `BadInput`, for the coder, if the files as they stand cannot be delivered."""
    task = ctx.task
    assert task.files.start and task.files.snapshot
    with open_scratch_repo(ctx.mirror, ctx.packs()) as scratch:
        if task.files.left_out:
            raise BadInput(not_deliverable(task.files.left_out))
        changed = scratch.git.changed(task.files.start.snapshot, task.files.snapshot)
        _check_no_submodule_is_edited(ctx, changed)
        if task.writes_tests:
            _check_only_tests_are_edited(ctx, changed)
        check_none_in_lfs(scratch.git, scratch.base, changed)
        tree = scratch.deliverable(task.files.start.snapshot, task.files.snapshot)
        if tree == scratch.git.tree_of(scratch.base):
            raise BadInput(
                "There is nothing to submit: no file that would be delivered has changed. "
                "If no change is needed, call `give_up` and say why."
            )
        diff = scratch.readable_diff(tree)
        if secret := ctx.secrets.added_by(diff):
            raise BadInput(f"The change holds the secret {secret}. Take it out.")
        check_no_marker_is_added(ctx, scratch, tree, diff)
        if task.files.conflicts and re.search(r"(?m)^\+(<{7} yours|>{7} theirs)", diff):
            raise BadInput(f"Conflict markers remain. Look in: {', '.join(task.files.conflicts)}")
        earlier = task.counted_rounds[-1].change.snapshot if task.counted_rounds else None
        revision = scratch.stat(earlier or task.files.start.snapshot, task.files.snapshot)
        change = describe_change(ctx, scratch, task.files.snapshot, tree)
    revised = revision.added + revision.removed
    return Submitted(task=task.id, change=change, summary=summary, revised=revised)


def not_deliverable(left_out: Sequence[str]) -> str:
    return (
        f"These files would not be delivered, so no submission is taken: {'; '.join(left_out)}. "
        "Delete each that is no part of the change, and stage each that is with `git add -f`. No "
        "file over a limit, and no compiled program, can be added."
    )


def describe_change(ctx: StepContext, scratch: ScratchRepo, snapshot: GitId, tree: GitId) -> Change:
    stat, diff = scratch.stat(scratch.base, tree), scratch.diff(tree)
    redacted = ctx.redact(text := readable(diff))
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


def _check_no_submodule_is_edited(ctx: StepContext, changed: list[str]) -> None:
    for submodule in ctx.mirror.submodules():
        for path in changed:
            if f"{path}/".startswith(f"{submodule}/"):
                raise BadInput(
                    f"{one_line(path)} is in the submodule {submodule}, so it cannot be delivered. "
                    "Undo that change, or call `give_up` and say what the submodule needs."
                )


def _check_only_tests_are_edited(ctx: StepContext, changed: list[str]) -> None:
    layout = Suite.of(ctx).layout
    if others := [path for path in changed if layout.kind(path) not in ("test", "config")]:
        raise BadInput(
            f"You may change only tests, and these are not: {listed(others)}. Undo that. A test's "
            "file is named like test_*, *_test or *.test, or lies in a folder such as tests/."
        )
