"""`submit`: hand in the files for testing and review, if they can be delivered."""

import re
from typing import Annotated

from pydantic import Field

from activities.step.context import StepContext
from activities.testing.suite import Suite
from activities.tools.change import describe_change
from activities.tools.commit_hook import try_message
from activities.tools.context import ToolContext, not_deliverable
from activities.tools.placeholders import check_no_marker_is_added
from nightcrew.core.commit_messages import message_for
from nightcrew.core.errors import BadInput
from nightcrew.core.state.events import MessageRefused, Submitted
from nightcrew.core.text import encodable, listed, one_line
from nightcrew.core.tools.arguments import Prose
from nightcrew.core.values import Value, digest
from nightcrew.workspace.git.changes import open_scratch_repo
from nightcrew.workspace.git.lfs import check_none_in_lfs

_NOTHING = re.compile(r"(?i)\W*(none|no|n/?a|null|false|nothing)?\W*")


class Arguments(Value):
    summary: Prose
    changed_tests: Annotated[str, Field(max_length=4_000)] = ""
    # Left out when empty, so that the calls of earlier runs keep their fingerprints.
    notes: Annotated[str, Field(max_length=8_000, exclude_if=lambda notes: not notes)] = ""
    revision: Annotated[str, Field(max_length=4_000, exclude_if=lambda text: not text)] = ""


def run(ctx: ToolContext, args: Arguments) -> str:
    ctx.check_may_hand_in()
    can_read = not ctx.run.pins.models_of(ctx.task.role)[0].script
    if ctx.task.conversation.unread_guide and can_read:
        raise BadInput(
            "Held back, because a result above holds instructions that you had not seen. See that "
            "your change follows them, and call `submit` again."
        )
    reason, notes = (
        "" if _NOTHING.fullmatch(text) else encodable(ctx.step.redact(text.strip()))
        for text in (args.changed_tests, args.notes)
    )
    submitted = _submission(ctx.step, args.summary)
    try:
        hook, revision = try_message(ctx.step, args.summary), _revision(ctx.step, args.revision)
    except BadInput:
        ctx.events.append(MessageRefused(task=ctx.task.id, digest=digest(ascii(args.summary))))
        raise
    ctx.events.append(
        submitted.but(changed_tests=reason, notes=notes, hook=hook, revision=revision)
    )
    return "Submitted. It will now be tested and reviewed."


def _revision(ctx: StepContext, text: str) -> str:
    if not (ctx.task.delivery.pull_request and text.strip()):
        return ""
    hook = try_message(ctx, text := encodable(ctx.redact(text)), "revision")
    return hook.message if hook and hook.message else message_for(ctx.run, ctx.task, text)


def _submission(ctx: StepContext, summary: str) -> Submitted:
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
        if not (diff := scratch.readable_diff(tree)):
            raise BadInput(
                "There is nothing to submit: no file that would be delivered has changed. "
                "If the brief asks only for a finding, call `answer`. If no change is needed, "
                "call `give_up` and say why."
            )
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
