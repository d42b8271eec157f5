"""Checking a pass: the old tests run against the new code, and the new tests against the old."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Literal

from activities.runtime.this_worker import this_worker
from activities.step.context import StepContext
from activities.testing.baseline import base_trial
from activities.testing.canary import Canary
from activities.testing.checks import ways_round_checks
from activities.testing.suite import Suite, SuiteRun, run_on, to_test_result
from nightcrew.core.errors import Problem
from nightcrew.core.state.evidence import IntegrityReport, Round, TesterWork, TestResult
from nightcrew.core.test_integrity.assertions import changed_assertions
from nightcrew.core.test_integrity.excerpts import failures_in
from nightcrew.core.test_integrity.junit import Trial, having, lost_tests, only_misses_the_new_tests
from nightcrew.core.test_integrity.layout import Layout
from nightcrew.core.test_integrity.tampering import SuiteEdits, concerns_tests
from nightcrew.core.text import encodable, listed
from nightcrew.core.values import GitId
from nightcrew.workspace.git.changes import ScratchRepo, open_scratch_repo
from nightcrew.workspace.git.packs import pack_between, unpack

_KEPT = 20
_Without = Literal["fail", "pass", "unknown"]


def check_integrity(ctx: StepContext, passed: SuiteRun, rewritten: list[str]) -> IntegrityReport:
    task = ctx.task
    assert task.files.start
    with open_scratch_repo(ctx.mirror, ctx.packs()) as scratch:
        snapshot = task.checks.rounds[-1].change.snapshot
        comparison = _Comparison(ctx, scratch, task.files.start.snapshot, snapshot, passed.trial)
        report = _of_existing_tests(ctx, comparison)
        without, printed = comparison.without_the_rest()
        changed = scratch.git.changed(comparison.origin, snapshot, "AM")
        return report.but(
            test_files=tuple(map(encodable, comparison.suite_edits.files[:_KEPT])),
            without=without,
            failures=ctx.keep(failures_in(printed)) if without == "fail" else None,
            unseen=_unseen(ctx, passed, changed, seen=without == "fail"),
            rewritten=tuple(rewritten[:_KEPT]),
        )


def _of_existing_tests(ctx: StepContext, comparison: "_Comparison") -> IntegrityReport:
    rounds, edits, testers_reason = ctx.task.checks.rounds, [comparison.suite_edits], ""
    tampering, base_tests = comparison.tampering()
    if work := ctx.task.checks.tester_work:
        against_tester = _as_the_tester_wrote(comparison, work)
        ways, failed = against_tester.tampering()
        tampering += [f"Against the tester: {way}" for way in ways if way not in tampering]
        base_tests, edits = base_tests or failed, [*edits, against_tester.suite_edits]
        testers_reason = "" if ways else work.changed_tests
    ways, failed = ways_round_checks(ctx, comparison.scratch, comparison.snapshot)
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


def _unseen(ctx: StepContext, passed: SuiteRun, changed: list[str], seen: bool) -> tuple[str, ...]:
    snapshot = ctx.task.checks.rounds[-1].change.snapshot
    canary = Canary(Suite.of(ctx), ctx.workspaces, passed, snapshot, ctx.packs)
    untested = canary.on_change(changed, seen)
    if untested and untested.cause:
        raise Problem(untested.cause)
    return tuple(map(encodable, untested.sources[:_KEPT])) if untested else ()


def _as_the_tester_wrote(comparison: "_Comparison", work: TesterWork) -> "_Comparison":
    """The same comparison, as though the base had had the tester's tests."""
    scratch = comparison.scratch
    unpack(scratch.git, [this_worker().journal.blob(work.pack)], like=work.tree)
    return replace(
        comparison,
        origin=scratch.with_paths(comparison.origin, work.tree, work.files),
        of_base=False,
    )


@dataclass(frozen=True)
class _Comparison:
    ctx: StepContext
    scratch: ScratchRepo
    origin: GitId
    snapshot: GitId
    passed: Trial
    of_base: bool = True

    @cached_property
    def layout(self) -> Layout:
        return Suite.of(self.ctx).layout

    @cached_property
    def suite_edits(self) -> SuiteEdits:
        wanted = partial(concerns_tests, self.layout)
        edits = self.scratch.edits(self.origin, self.snapshot, wanted)
        listing = self.scratch.git.files_of(self.origin) if edits else []
        tests = [p for p in listing if self.layout.kind(p) in ("test", "script")]
        return SuiteEdits(self.layout, edits, tests)

    def tampering(self) -> tuple[list[str], TestResult | None]:
        """Each way in which it gets round the base's tests, and their run if that failed."""
        found = list(self.suite_edits.tampering()) if self._base_has_tests else []
        if self.ctx.run.settings.tests.junit:
            found += lost_tests(base_trial(self.ctx).outcomes, self.passed.outcomes)
        if not self._base_has_tests:
            return found, None
        # A new file stays if the command names it, since the command could not run without it.
        edits = [e for e in self.suite_edits.test_only if e.before or not self.layout.names(e.path)]
        put_back = [edit.path for edit in edits]
        tree = self.scratch.with_paths(
            self.snapshot, self.origin, put_back, self.suite_edits.with_base_runners
        )
        known = self.of_base and tree == self.origin and base_trial(self.ctx).passes(None)
        if tree == self.snapshot or known:
            return found, None
        ran = self._run(tree)
        missed = ran.trial.ran_nothing or only_misses_the_new_tests(ran.output)
        if missed or ran.trial.passes(self.passed):
            return found, None
        failing = ran.trial.new_failures(self.passed)
        which = f": {listed(failing)}" if failing else ""
        whose = "they stood before the change" if self.of_base else "it wrote them"
        found.append(
            f"The tests as {whose} fail against {'it' if self.of_base else 'the change'}{which}."
        )
        return found, to_test_result(self.ctx, ran, self.passed)

    def without_the_rest(self) -> tuple[_Without | None, str]:
        """How the change's tests fare against the base's code, and what they print."""
        tests = [edit.path for edit in self.suite_edits.test_only]
        written = (
            e for e in self.suite_edits.test_only if e.after and self.layout.kind(e.path) == "test"
        )
        if not any(written):
            return None, ""
        tree = self.scratch.with_paths(self.origin, self.snapshot, tests)
        if tree == self.snapshot:
            return None, ""
        ran = self._run(tree)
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

    @cached_property
    def _base_has_tests(self) -> bool:
        """A change that brings the first tests, and sets up their runner, gets round nothing."""
        changed = self.suite_edits
        had = (
            e.old.tests or (e.before and e.path in changed.with_base_runners) for e in changed.edits
        )
        return bool(changed.tests) or any(had)

    def _run(self, tree: GitId) -> SuiteRun:
        pack = pack_between(self.scratch.git, self.snapshot, tree)
        return run_on(self.ctx, tree, max(self.ctx.run.settings.timeouts.test), pack)
