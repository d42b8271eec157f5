"""The step that tests a submission."""

from contextlib import suppress

from temporalio import activity

from activities.step.attempt import in_thread, run_step
from activities.step.context import StepContext
from activities.testing.baseline import against_base
from activities.testing.integrity import check_integrity
from activities.testing.suite import Suite, fresh_copy, to_test_result
from nightcrew.core.planning.plans import Step, TaskPlan
from nightcrew.core.state.events import Tested
from nightcrew.core.text import encodable
from nightcrew.journal.attempts import Done
from nightcrew.workspace.workspace import Workspace


@activity.defn(name="run_tests")
async def run_tests(step: Step) -> TaskPlan:
    return await run_step(step, in_thread(_test_submission))


def _test_submission(ctx: StepContext) -> Done:
    task, limits = ctx.task, ctx.run.settings.timeouts.test
    round, overruns = task.checks.rounds[-1], min(task.usage.test_timeouts, len(limits) - 1)
    with fresh_copy(ctx.workspaces, round.change.snapshot, ctx.packs) as workspace:
        index = workspace.marker.index
        added = workspace.git.changed(index.origin, index.tree, "A")
        before = _last_written(workspace, added)
        ran = Suite.of(ctx).run(workspace, limits[overruns])
        quick = overruns > 0 and ran.seconds < limits[overruns - 1]
        rewritten = [p for p, at in _last_written(workspace, added).items() if at != before.get(p)]
    result = to_test_result(ctx, *against_base(ctx, ran))
    if task.writes_tests and ran.trial.ran_nothing:  # That is no test that fails.
        result = result.but(outcome="passed")
    if result.outcome != "passed" or task.writes_tests:
        return Done(Tested(task=task.id, result=result))
    # A round keeps its integrity report through a rebase that leaves its patch the same.
    report = None if round.scrutiny else check_integrity(ctx, ran, rewritten)
    return Done(Tested(task=task.id, result=result, flaky=quick, scrutiny=report))


def _last_written(workspace: Workspace, paths: list[str]) -> dict[str, int]:
    times = {}
    for path in paths:
        with suppress(OSError):
            times[encodable(path)] = (workspace.git.cwd / path).lstat().st_mtime_ns
    return times
