"""Trying a submission's message on the user's `commit-msg` hook."""

from activities.step.context import StepContext
from activities.testing.suite import fresh_copy
from nightcrew.core.commit_messages import message_for
from nightcrew.core.errors import BadInput
from nightcrew.core.state.evidence import HookResult
from nightcrew.core.text import clip, one_line
from nightcrew.workspace.commit_hook import CommitHook
from nightcrew.workspace.git.recent_commits import messages_of, recent_commits

_TRIES = 3
"""How many different calls are turned back before the hook itself is doubted."""


def try_message(ctx: StepContext, summary: str, argument: str = "summary") -> HookResult | None:
    """None if there is no hook. Raises `BadInput` if it refuses the message."""
    if ctx.task.writes_tests or not (hook := CommitHook.find(ctx.repository)):
        return None
    run, task, mirror = ctx.run, ctx.task, ctx.mirror.at_user_commit
    message, limit = message_for(run, task, summary), run.settings.timeouts.command
    with fresh_copy(ctx.workspaces_on(mirror)) as workspace:
        hook.install(workspace)
        ran = hook.run(workspace, message, limit)
        if ran.message or ran.trouble:
            return HookResult(message=ran.message or "", trouble=ran.trouble)
        if len(task.checks.turned_back) >= _TRIES:
            recent = messages_of(recent_commits(mirror.git, mirror.commit))
            tried = (hook.run(workspace, message_for(run, task, old), limit) for old in recent)
            if not any(control.message for control in tried):
                why = "It refused each one, and the repository's recent messages too."
                return HookResult(trouble=f"{why} {one_line(ran.output, 300)}")
    raise BadInput(
        f"The repository's commit-msg hook refused the message:\n{clip(ran.output, 4_000)}\n\n"
        f"The message was:\n{clip(message, 2_000)}\n"
        f"Submit again with a `{argument}` that it accepts."
    )
