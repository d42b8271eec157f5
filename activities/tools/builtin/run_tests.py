"""`run_tests`: run the checks and the tests on a clean copy, as a submission will be tested."""

from dataclasses import replace

from activities.testing.baseline import against_base
from activities.testing.checks import Judged, checks_job, failures_text, judge_checks
from activities.testing.earlier_runs import note_pass
from activities.testing.job import suite_job
from activities.testing.scheduler import Scheduler
from activities.tools.context import ToolContext
from activities.tools.output import command_output
from nightcrew.core.state.events import TestsTried
from nightcrew.core.test_integrity.excerpts import summary_of
from nightcrew.core.text import listed
from nightcrew.core.values import Value


class Arguments(Value):
    pass


def run(ctx: ToolContext, args: Arguments) -> str:
    limit = min(max(ctx.run.settings.timeouts.test), ctx.time_left)
    # The coder may be asking again to find out whether the tests are flaky.
    snapshot, scheduler = str(ctx.task.files.snapshot), Scheduler(ctx.step, recall=False)
    if ctx.run.settings.check:
        checks = checks_job(ctx.step, snapshot, limit)
        checks = replace(checks, lets_go_on=lambda ran: not ran.rewritten)
        scheduler.run_together([checks, suite_job(ctx.step, snapshot, limit)])
    judged = judge_checks(ctx.step, snapshot, limit, scheduler=scheduler)
    tests = _test(ctx, judged, limit, scheduler)
    if judged.rewritten:
        ctx.remarks.append(f"When you submit, the checks will rewrite {listed(judged.rewritten)}.")
    if not judged.failed:
        known = any(result.outcome == "known" for result in judged.results)
        verdict = "find nothing that they do not on the base commit" if known else "passed"
        return f"{tests}\n[The checks {verdict}.]" if judged.results else tests
    ctx.failed |= not ctx.task.writes_tests
    with ctx.workspace() as workspace:
        shown = command_output(ctx, failures_text(ctx.step, judged.failed), workspace)
    return f"{tests}\n\n{shown}\n[The checks did not pass.]"


def _test(ctx: ToolContext, judged: Judged, limit: float, scheduler: Scheduler) -> str:
    task, packs = ctx.task, filter(None, [judged.pack])
    unjudged = scheduler.result(job := suite_job(ctx.step, judged.snapshot, limit, *packs))
    ran, base = against_base(ctx.step, unjudged)
    if passed := ran.trial.passes(base):
        note_pass(ctx.step, job, unjudged)
    ctx.failed = passed == task.writes_tests  # A tester's tests are meant to fail.
    if not (ran.timed_out or ran.over_limit):
        ctx.events.append(TestsTried(task=task.id, on=ran.on, passed=passed))
        if task.checks.trials.get(ran.on, passed) != passed:
            ctx.remarks.append("On these same files they ended otherwise before: they are flaky.")
    if base and (failing := ran.trial.new_failures(base)):
        ctx.remarks.append(f"These fail, and did not on the base commit: {listed(failing, 20)}")
    elif base and not ran.trial.unexcused:
        ctx.remarks.append("Each test that failed also fails on the base commit.")
    if ran.trial.passes(None):
        return f"{summary_of(ran.output)}\n[The tests passed.]".lstrip()
    verdict = "The tests passed" if passed else "The tests did not pass"
    with ctx.workspace() as workspace:
        shown = command_output(ctx, ran.output, workspace)
    return f"{shown}\n[{verdict}: the command {ran.ending}.]"
