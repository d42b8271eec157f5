"""Checking a pass: the old tests run against the new code, and the new tests against the old."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal

from activities.step.context import StepContext
from activities.testing.baseline import base_trial
from activities.testing.canary import Breakage, Canary
from activities.testing.checks import altered_checks, checks_job, ways_round_checks
from activities.testing.job import Job
from activities.testing.scheduler import Scheduler
from activities.testing.suite import Suite, SuiteRun, to_test_result
from activities.testing.variants import Variants
from nightcrew.core.errors import Problem
from nightcrew.core.state.evidence import IntegrityReport, Round, TestResult
from nightcrew.core.test_integrity.assertions import changed_assertions
from nightcrew.core.test_integrity.canary import sources_among
from nightcrew.core.test_integrity.excerpts import failures_in
from nightcrew.core.test_integrity.junit import Trial, having, lost_tests, only_misses_the_new_tests
from nightcrew.core.test_integrity.summaries import read_summaries
from nightcrew.core.text import encodable, listed
from nightcrew.workspace.git.changes import open_scratch_repo

_KEPT = 20
_Without = Literal["fail", "pass", "unknown"]


def integrity_jobs(ctx: StepContext) -> Iterator[Job[Any]]:
    """What `check_integrity` is likely to ask for, should the tests pass."""
    limit, work = max(ctx.run.settings.timeouts.test), ctx.task.checks.tester_work
    with open_scratch_repo(ctx.mirror, ctx.packs()) as scratch:
        variants = Variants.of(ctx, scratch)
        jobs: list[Job[Any] | None] = [variants.old_tests()]
        if work:
            jobs.append(variants.as_the_tester_wrote(work).old_tests())
        if (altered := altered_checks(ctx, scratch, variants.snapshot)).put_back:
            jobs.append(checks_job(ctx, altered.tree, limit, altered.pack))
        breakage = Breakage(Suite.of(ctx), ctx.workspaces, variants.snapshot, ctx.packs, limit)
        sources = sources_among(variants.changed, variants.layout, ctx.run.pins.setup)
        sources = sources if _may_need_a_canary(ctx) else []
        jobs.append(breakage.of_lookalikes(sources))
        if new_tests := variants.new_tests():  # If they fail without the code, they run it.
            jobs.append(replace(new_tests, lets_go_on=lambda ran: ran.trial.passes(None)))
        if sources:
            jobs.append(breakage.of_all(sources))
    yield from filter(None, jobs)


def _may_need_a_canary(ctx: StepContext) -> bool:
    """Only a runner that says what it ran does, or a `setup`. The base shows what to expect."""
    if not (base := ctx.task.checks.baseline) or Suite.of(ctx).is_empty:
        return False
    printed = ctx.kept(base.output).decode(errors="replace")
    return bool(ctx.run.pins.setup or base.cases or read_summaries(printed))


def check_integrity(ctx: StepContext, passed: SuiteRun, scheduler: Scheduler) -> IntegrityReport:
    with open_scratch_repo(ctx.mirror, ctx.packs()) as scratch:
        variants = Variants.of(ctx, scratch)
        comparison = _Comparison(ctx, variants, passed.trial, scheduler)
        report = _of_existing_tests(ctx, comparison)
        without, printed = comparison.without_the_rest()
        canary = Canary(
            Suite.of(ctx), ctx.workspaces, passed, variants.snapshot, ctx.packs, scheduler.result
        )
        return report.but(
            test_files=tuple(map(encodable, variants.suite_edits.files[:_KEPT])),
            without=without,
            failures=ctx.keep(failures_in(printed)) if without == "fail" else None,
            unseen=_unseen(canary, variants.changed, seen=without == "fail"),
            rewritten=passed.overwrote[:_KEPT],
        )


def _of_existing_tests(ctx: StepContext, comparison: "_Comparison") -> IntegrityReport:
    variants = comparison.variants
    rounds, edits, testers_reason = ctx.task.checks.rounds, [variants.suite_edits], ""
    tampering, base_tests = comparison.tampering()
    if work := ctx.task.checks.tester_work:
        against_tester = replace(comparison, variants=variants.as_the_tester_wrote(work))
        ways, failed = against_tester.tampering()
        tampering += [f"Against the tester: {way}" for way in ways if way not in tampering]
        base_tests, edits = base_tests or failed, [*edits, against_tester.variants.suite_edits]
        testers_reason = "" if ways else work.changed_tests
    altered = altered_checks(ctx, variants.scratch, variants.snapshot)
    ways, failed = ways_round_checks(ctx, altered, comparison.scheduler)
    tampering, base_tests = [*tampering, *ways], base_tests or failed
    if not (tampering or testers_reason or any(round.changed_tests for round in rounds)):
        return IntegrityReport()
    found = (lines for each in edits for lines in changed_assertions(each, ctx.redact))
    assertions = tuple(dict.fromkeys(islice(found, _KEPT)))
    places = list(dict.fromkeys(lines.place for lines in assertions))
    if not (tampering := tampering[:_KEPT] or [f"It rewrites {listed(places)}."] * bool(places)):
        return IntegrityReport()
    return IntegrityReport(
        tampering=tuple(tampering),
        reason=_coders_reason(rounds, tampering) or testers_reason,
        assertions=assertions,
        base_tests=base_tests,
    )


def _coders_reason(rounds: Sequence[Round], tampering: list[str]) -> str:
    """One that came with an earlier submission stands only for what that one was seen to do."""
    given = next((round for round in reversed(rounds) if round.changed_tests), None)
    stands = given and (given is rounds[-1] or {*tampering} <= {*given.tampering})
    return given.changed_tests if given and stands else ""


def _unseen(canary: Canary, changed: list[str], seen: bool) -> tuple[str, ...]:
    untested = canary.on_change(changed, seen)
    if untested and untested.cause:
        raise Problem(untested.cause)
    return tuple(map(encodable, untested.sources[:_KEPT])) if untested else ()


@dataclass(frozen=True)
class _Comparison:
    ctx: StepContext
    variants: Variants
    passed: Trial
    scheduler: Scheduler

    def tampering(self) -> tuple[list[str], TestResult | None]:
        """Each way in which it gets round the base's tests, and their run if that failed."""
        variants = self.variants
        found = list(variants.suite_edits.tampering()) if variants.base_has_tests else []
        if self.ctx.run.settings.tests.junit:
            found += lost_tests(base_trial(self.ctx).outcomes, self.passed.outcomes)
        if not (job := variants.old_tests()):
            return found, None
        ran = self.scheduler.result(job)
        missed = ran.trial.ran_nothing or only_misses_the_new_tests(ran.output)
        if missed or ran.trial.passes(self.passed):
            return found, None
        failing = ran.trial.new_failures(self.passed)
        which = f": {listed(failing)}" if failing else ""
        whose = "they stood before the change" if variants.of_base else "it wrote them"
        what = "it" if variants.of_base else "the change"
        found.append(f"The tests as {whose} fail against {what}{which}.")
        return found, to_test_result(self.ctx, ran, self.passed)

    def without_the_rest(self) -> tuple[_Without | None, str]:
        """How the change's tests fare against the base's code, and what they print."""
        if not (job := self.variants.new_tests()):
            return None, ""
        ran = self.scheduler.result(job)
        return None if ran.over_limit else self._judge_without(ran.trial), ran.output

    def _judge_without(self, trial: Trial) -> _Without:
        if trial.ran_nothing:
            return "unknown"
        if trial.passes(None):
            return "pass"
        base = base_trial(self.ctx)
        if trial.passes(base):
            fixed = {*having(trial.outcomes, "failed")} - {*having(self.passed.outcomes, "failed")}
            return "fail" if fixed else "pass"
        alike = (trial.code, trial.hides_failures) == (base.code, base.hides_failures)
        return "unknown" if alike and not trial.new_failures(base) else "fail"
