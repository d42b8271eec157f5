"""The tests on a base commit. They are run once, for all the tasks that start from it."""

import re
from dataclasses import dataclass, replace

from activities.step.context import StepContext
from activities.testing.canary import Breakage, Canary
from activities.testing.earlier_runs import (
    note_demand,
    note_usual_demand,
    once_per_run,
    trial_of,
    usual_demand,
)
from activities.testing.job import Job
from activities.testing.scheduler import Scheduler
from activities.testing.suite import Suite, SuiteRun
from nightcrew.core.limits.demand import Demand
from nightcrew.core.test_integrity.junit import Trial, having
from nightcrew.core.test_integrity.named_failures import named_in
from nightcrew.core.test_integrity.summaries import Tally
from nightcrew.core.text import encodable, listed
from nightcrew.workspace.cache import Workspaces
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.workspace import Workspace

_NOTHING = Tally(0, 0, False)


@dataclass(frozen=True)
class Baseline:
    ran: SuiteRun
    litter: list[str]
    """The files that the tests write."""
    stale: str | None = None
    """Why the tests would not see a change, or could not judge one."""

    @property
    def demand(self) -> Demand:
        return self.ran.demand

    @property
    def stopped(self) -> bool:
        return self.ran.stopped

    @property
    def passed(self) -> bool:
        return self.ran.trial.passes(None)


def baseline_at(ctx: StepContext, mirror: Mirror, again: bool = False) -> Baseline:
    """`again` names a second run, which shows what differs from one run to the next."""
    settings, suite = ctx.run.settings, Suite.of(ctx)

    def run() -> Baseline:
        job = _base_job(suite, ctx.workspaces_on(mirror))
        baseline = job.run() if again else _with_canary(ctx, suite, job)
        if baseline.ran.over_limit:
            return replace(baseline, stale=f"On the base commit, `test` {baseline.ran.ending}.")
        return baseline

    inputs = (settings.setup, settings.sandbox, settings.tests, settings.timeouts.test)
    # The fix for a stale one may lie outside the settings, so a retry must look again.
    baseline = once_per_run(
        ctx, (mirror.commit, suite.command, again, *inputs), Baseline, run, lambda b: not b.stale
    )
    note_demand(ctx, suite.command, baseline.ran.demand)
    return baseline


def _base_job(suite: Suite, workspaces: Workspaces) -> Job[Baseline]:
    def work(workspace: Workspace, limit: float) -> Baseline:
        ran = suite.run(workspace, limit)
        workspace.snapshots.repair()
        return Baseline(ran, list(map(encodable, workspace.snapshots.artefacts.left_by_tests())))

    limit = max(suite.pins.settings.timeouts.test)
    job = Job(Baseline, suite.command, workspaces, None, list, limit, work)
    # A failure on the base excuses the same one in a change, so company must not have caused it.
    return replace(job, stands_in_company=lambda baseline: baseline.passed)


def _with_canary(ctx: StepContext, suite: Suite, job: Job[Baseline]) -> Baseline:
    """The two start together if the repository's last base passed, and showed what they take."""
    workspaces = job.workspaces
    scheduler = Scheduler(ctx, recall=False, workspaces=workspaces)
    if usual := usual_demand(job):
        note_demand(ctx, job.command, usual)
        if early := Breakage(suite, workspaces, None, list, job.limit).of_the_base():
            scheduler.run_together([job, early])
    baseline = scheduler.result(job)
    canary = Canary(suite, workspaces, baseline.ran, result=scheduler.result)
    note_usual_demand(job, baseline.demand if baseline.passed and canary.applies else None)
    return baseline if baseline.ran.over_limit else replace(baseline, stale=canary.on_base())


def base_trial(ctx: StepContext) -> Trial:
    """After a rebase, or a change of test command, the base is tested only when this is asked.

    One that the run's own merge made has been tested already, as that change or batch.
    """
    merged = ctx.mirror.commit == ctx.run.landed
    known = merged and trial_of(ctx, ctx.mirror.git.tree_of(ctx.mirror.commit))
    return known or baseline_at(ctx, ctx.mirror).ran.trial


def against_base(ctx: StepContext, ran: SuiteRun) -> tuple[SuiteRun, Trial | None]:
    """`ran` with the failures that the base cannot excuse, and the base's trial if it has any."""
    if ran.trial.code == 0 and ran.trial.outcomes is None and (sign := _hidden_failure(ctx, ran)):
        trial = replace(ran.trial, worse_than_base=True)
        return replace(ran, trial=trial, ending=f"{ran.ending}, but {sign}"), None
    if not (failed := having(ran.trial.outcomes, "failed")):
        return ran, None
    base, task = base_trial(ctx), ctx.task
    known = [] if task.writes_tests else [name for name in failed if name in base.symptoms]
    named = named_in("\n\n".join([task.spec.brief, *task.steering.messages]), known)
    changed = [n for n in known if n not in named and ran.trial.symptoms[n] != base.symptoms[n]]
    if changed:
        second = baseline_at(ctx, ctx.mirror, again=True).ran.trial
        changed = [name for name in changed if second.symptoms.get(name) == base.symptoms[name]]
    reasons = {"which the brief names": named, "now in another way than on the base": changed}
    ending = ran.ending + "".join(
        f"; still failing, {why}: {listed(names)}" for why, names in reasons.items() if names
    )
    return replace(ran, trial=replace(ran.trial, unexcused=(*named, *changed)), ending=ending), base


def _hidden_failure(ctx: StepContext, ran: SuiteRun) -> str | None:
    """A pipe or a `;` drops an exit code. The base shows what output to expect."""
    now = ran.trial.summaries or _NOTHING
    may_hide = re.search(r"[|;\n]", (ctx.task.spec.test or ctx.run.settings.test).strip())
    if now.ends_in_failure or not (may_hide or now.failing_summaries):
        return None
    base = base_trial(ctx).summaries or _NOTHING
    if now.failing_summaries > base.failing_summaries:
        return "the runner reports failures"
    stopped = may_hide and now.summaries < base.summaries
    return "a runner did not get as far as its summary" if stopped else None
