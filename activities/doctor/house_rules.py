"""`doctor`'s trial of the `check` commands and of the `commit-msg` hook, on the base commit."""

from collections.abc import Iterator

from activities.testing.checker import CheckRun, run_checks
from activities.testing.suite import fresh_copy
from nightcrew.core.commit_messages import compose
from nightcrew.core.state.pins import Pins
from nightcrew.core.text import first_line, listed, one_line
from nightcrew.doctor.findings import Check, end_of, failed, passed, warning
from nightcrew.doctor.fixes import fix_for_check, fix_for_limit
from nightcrew.workspace.cache import Workspaces
from nightcrew.workspace.commit_hook import CommitHook
from nightcrew.workspace.git.recent_commits import messages_of, recent_commits


def try_checks(pins: Pins, workspaces: Workspaces) -> list[Check]:
    if not pins.settings.check:
        return []
    with fresh_copy(workspaces) as workspace:
        runs = run_checks(pins, workspace, (), max(pins.settings.timeouts.test)).runs
    return [_judge(run, f"{pins.base} at {pins.commit[:10]}") for run in runs]


def _judge(run: CheckRun, base: str) -> Check:
    command = f"`{one_line(run.command, 200)}`"
    if run.code == 0 and run.rewrote:
        what = f"On {base}, {command} rewrites {listed(run.rewrote)}."
        return warning("checks", what, "Commit that, or a task that edits one reformats all of it.")
    if run.code == 0:
        return passed("checks", f"{command} passes on {base}.")
    what = f"On {base}, {command} {run.ending}."
    stuck = "Raise `timeouts.test`, or check less." if run.code is None else None
    if fix := fix_for_limit(run.ending) or stuck or fix_for_check(run.output):
        return failed("checks", what, fix, end_of(run.output))
    fix = "A run counts only new findings. If it passes for you, see what the sandbox lacks."
    return warning("checks", what, fix).but(output=end_of(run.output))


def try_hook(pins: Pins, workspaces: Workspaces) -> Iterator[Check]:
    """With the latest messages, as a run would word them."""
    mirror = workspaces.recipe.mirror
    if not (hook := CommitHook.find(mirror.source)):
        return
    name, limit = f"The hook {hook.path}", pins.settings.timeouts.command
    with fresh_copy(workspaces) as workspace:
        hook.install(workspace)
        for summary in messages_of(recent_commits(mirror.git, mirror.commit)) or ["Check up"]:
            message = compose(pins, "doctor", "doctor", summary)
            if (ran := hook.run(workspace, message, limit)).message or ran.trouble:
                break
    if ran.message:
        rewrites = " It rewrites messages, and that is kept." * (ran.message != message)
        yield passed("commit", f'{name} accepts "{first_line(message)}".{rewrites}')
        return
    if ran.trouble:
        what = f"{name} cannot run. {ran.trouble}"
        fix = "Have `setup` install what it needs. Until then, each change is flagged instead."
    else:
        what = f"{name} refuses the latest messages, with nightcrew's trailers."
        fix = "If its rule is new, nothing is wrong. If it wants a sign-off, set `commit.signoff`."
    yield warning("commit", what, fix).but(output=end_of(ran.output))
