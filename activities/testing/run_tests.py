"""The step that checks and tests a submission."""

from contextlib import suppress
from dataclasses import replace

from temporalio import activity

from activities.step.attempt import in_thread, run_step
from activities.step.context import StepContext
from activities.testing.baseline import against_base
from activities.testing.batch import check_and_test_batch
from activities.testing.checks import as_test_result, judge_checks, take_rewrite
from activities.testing.integrity import check_integrity
from activities.testing.suite import Suite, fresh_copy, to_test_result
from nightcrew.core.fold.checks import rewritten
from nightcrew.core.fold.files import with_rewrite
from nightcrew.core.planning.plans import Step, TaskPlan
from nightcrew.core.state.events import Tested
from nightcrew.core.state.evidence import CheckResult, Rewrite
from nightcrew.core.text import encodable
from nightcrew.journal.attempts import Done
from nightcrew.workspace.workspace import Workspace


@activity.defn(name="run_tests")
async def run_tests(step: Step) -> TaskPlan:
    return await run_step(step, in_thread(_check_and_test))


def _check_and_test(ctx: StepContext) -> Done:
    """A rewrite is recorded with the result, so an attempt that dies has changed nothing."""
    if ctx.task.delivery.batch:
        return check_and_test_batch(ctx)
    task, limit = ctx.task, max(ctx.run.settings.timeouts.test)
    judged = judge_checks(ctx, task.checks.rounds[-1].change.snapshot, limit)
    taken = take_rewrite(ctx, judged) if judged.rewritten else None
    rewrite = taken if isinstance(taken, Rewrite) else None
    checks = (*judged.results, taken) if isinstance(taken, CheckResult) else judged.results
    if task.writes_tests:  # Its tests call code that is not written yet, which a check may see.
        checks = ()
    if failed := [check for check in checks if check.outcome == "failed"]:
        tested = Tested(task=task.id, result=as_test_result(ctx, failed))
    else:
        tested = _test(_after(ctx, rewrite) if rewrite else ctx)
    return Done(tested.but(checks=checks, rewrite=rewrite))


def _after(ctx: StepContext, rewrite: Rewrite) -> StepContext:
    """The same attempt, as though the coder had submitted the rewritten files."""
    task, (*earlier, last) = ctx.task, ctx.task.checks.rounds
    task = task.but(
        files=with_rewrite(task.files, rewrite),
        checks=task.checks.but(rounds=(*earlier, rewritten(last, rewrite))),
    )
    return replace(ctx, attempt=replace(ctx.attempt, task=task))


def _test(ctx: StepContext) -> Tested:
    task, limits = ctx.task, ctx.run.settings.timeouts.test
    round, overruns = task.checks.rounds[-1], min(task.usage.test_timeouts, len(limits) - 1)
    with fresh_copy(ctx.workspaces, round.change.snapshot, ctx.packs) as workspace:
        index = workspace.marker.index
        added = workspace.git.changed(index.origin, index.tree, "A")
        before = _last_written(workspace, added)
        ran = Suite.of(ctx).run(workspace, limits[overruns])
        quick = overruns > 0 and ran.seconds < limits[overruns - 1]
        written = [p for p, at in _last_written(workspace, added).items() if at != before.get(p)]
    result = to_test_result(ctx, *against_base(ctx, ran))
    if task.writes_tests and ran.trial.ran_nothing:  # That is no test that fails.
        result = result.but(outcome="passed")
    if result.outcome != "passed" or task.writes_tests:
        return Tested(task=task.id, result=result)
    # A round keeps its integrity report through a rebase that leaves its patch the same.
    report = None if round.scrutiny else check_integrity(ctx, ran, written)
    return Tested(task=task.id, result=result, flaky=quick, scrutiny=report)


def _last_written(workspace: Workspace, paths: list[str]) -> dict[str, int]:
    times = {}
    for path in paths:
        with suppress(OSError):
            times[encodable(path)] = (workspace.git.cwd / path).lstat().st_mtime_ns
    return times
