"""The step that checks and tests a submission."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from typing import Any

from temporalio import activity

from activities.step.attempt import in_thread, run_step
from activities.step.context import StepContext
from activities.testing.baseline import against_base, base_trial
from activities.testing.batch import check_and_test_batch
from activities.testing.checks import (
    ChecksRun,
    as_test_result,
    checks_job,
    judge_checks,
    take_rewrite,
)
from activities.testing.earlier_runs import note_pass, note_trial
from activities.testing.integrity import check_integrity, integrity_jobs
from activities.testing.job import Job, suite_job
from activities.testing.scheduler import Scheduler
from activities.testing.suite import SuiteRun, to_test_result
from nightcrew.core.fold.checks import rewritten
from nightcrew.core.fold.files import with_rewrite
from nightcrew.core.planning.plans import Step, TaskPlan
from nightcrew.core.state.events import Tested
from nightcrew.core.state.evidence import CheckResult, Rewrite
from nightcrew.core.state.task import Task
from nightcrew.journal.attempts import Done


@activity.defn(name="run_tests")
async def run_tests(step: Step) -> TaskPlan:
    return await run_step(step, in_thread(_check_and_test))


def _check_and_test(ctx: StepContext) -> Done:
    """A rewrite is recorded with the result, so an attempt that dies has changed nothing."""
    if ctx.task.delivery.batch:
        return check_and_test_batch(ctx)
    task, limit = ctx.task, max(ctx.run.settings.timeouts.test)
    snapshot, scheduler = task.checks.rounds[-1].change.snapshot, Scheduler(ctx)
    if ctx.run.settings.check:
        job = replace(checks_job(ctx, snapshot, limit), lets_go_on=partial(_may_be_tested, task))
        scheduler.run_together(chain([job], _test_jobs(ctx)))
    judged = judge_checks(ctx, snapshot, limit, scheduler=scheduler)
    taken = take_rewrite(ctx, judged) if judged.rewritten else None
    rewrite = taken if isinstance(taken, Rewrite) else None
    checks = (*judged.results, taken) if isinstance(taken, CheckResult) else judged.results
    if task.writes_tests:  # Its tests call code that is not written yet, which a check may see.
        checks = ()
    if failed := [check for check in checks if check.outcome == "failed"]:
        tested = Tested(task=task.id, result=as_test_result(ctx, failed))
    else:
        tested = _test(_after(ctx, rewrite) if rewrite else ctx, scheduler)
    return Done(tested.but(checks=checks, rewrite=rewrite))


def _may_be_tested(task: Task, ran: ChecksRun) -> bool:
    """Whether the files are likely to be tested as they are, now that the checks have ended."""
    known = {check.command for check in task.files.start.checks} if task.files.start else set()
    failed = {run.command for run in ran.runs if run.code != 0} - known
    return not ran.rewritten and (task.writes_tests or not failed)


def _after(ctx: StepContext, rewrite: Rewrite) -> StepContext:
    """The same attempt, as though the coder had submitted the rewritten files."""
    task, (*earlier, last) = ctx.task, ctx.task.checks.rounds
    task = task.but(
        files=with_rewrite(task.files, rewrite),
        checks=task.checks.but(rounds=(*earlier, rewritten(last, rewrite))),
    )
    return replace(ctx, attempt=replace(ctx.attempt, task=task))


def _test(ctx: StepContext, scheduler: Scheduler) -> Tested:
    task, limits = ctx.task, ctx.run.settings.timeouts.test
    scheduler.run_together(_test_jobs(ctx))
    ran, overruns = scheduler.result(job := _main_job(ctx)), _overruns(ctx)
    quick = overruns > 0 and ran.seconds < limits[overruns - 1]
    result = to_test_result(ctx, *against_base(ctx, ran))
    if result.outcome == "passed":
        note_pass(ctx, job, ran)
        if ctx.run.settings.deliver == "merge":
            note_trial(ctx, task.checks.rounds[-1].change.tree, ran.trial)
    if task.writes_tests and ran.trial.ran_nothing:  # That is no test that fails.
        result = result.but(outcome="passed")
    if result.outcome != "passed" or task.writes_tests:
        return Tested(task=task.id, result=result)
    report = check_integrity(ctx, ran, scheduler) if _needs_integrity_report(task) else None
    return Tested(task=task.id, result=result, flaky=quick, scrutiny=report)


def _test_jobs(ctx: StepContext) -> Iterator[Job[Any]]:
    """The run of the tests, and those that follow if it passes."""
    if not _needs_integrity_report(ctx.task):
        yield _main_job(ctx)
        return
    base = cache(lambda: base_trial(ctx) if ctx.run.settings.tests.junit else None)
    yield replace(_main_job(ctx), lets_go_on=lambda ran: ran.trial.passes(base()))
    base()  # After a rebase that is a run too, and others will be judged by it, so it runs alone.
    yield from integrity_jobs(ctx)


def _needs_integrity_report(task: Task) -> bool:
    """A round keeps its report through a rebase that leaves its patch the same."""
    return not (task.writes_tests or task.checks.rounds[-1].scrutiny)


def _main_job(ctx: StepContext) -> Job[SuiteRun]:
    limit = ctx.run.settings.timeouts.test[_overruns(ctx)]
    return suite_job(ctx, ctx.task.checks.rounds[-1].change.snapshot, limit)


def _overruns(ctx: StepContext) -> int:
    return min(ctx.task.usage.test_timeouts, len(ctx.run.settings.timeouts.test) - 1)
