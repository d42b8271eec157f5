"""The part of the fold that follows a task's submissions, their tests and their reviews."""

from typing import Literal

from nightcrew.core.limits.resources import remedy
from nightcrew.core.state import events as e
from nightcrew.core.state.evidence import Conclusion, Rewrite, Round, TestResult
from nightcrew.core.state.task import Checks, Task

TestJudgement = Literal[
    "passed",
    "still_accepted",  # It was only rebased, and keeps its review.
    "tampered",  # It got round tests, and the coder has neither declared it nor been told.
    "checks_failed",
    "tests_failed",
    "timed_out",
    "tester_done",  # A tester's tests fail on the base, as they must.
    "not_failing",
]
_TRIALS_KEPT = 20


def apply(task: Task, event: e.TaskEvent, t: float) -> Checks:
    checks = task.checks
    match event:
        case e.Prepared():
            return _with_result(checks, event.baseline).but(baseline=event.baseline)
        case e.TestsTried():
            return _with_trial(checks, event.on, event.passed)
        case e.MessageRefused():
            refused = tuple(dict.fromkeys([*checks.turned_back, event.digest]))
            return checks.but(turned_back=refused[-_TRIALS_KEPT:])
        case e.Submitted():
            untested = bool(checks.rounds) and checks.rounds[-1].tests is None
            earlier = checks.rounds[:-1] if untested else checks.rounds
            latest = Round(
                change=event.change,
                summary=event.summary,
                revised=event.revised,
                at=t,
                changed_tests=event.changed_tests,
                notes=event.notes,
                hook=event.hook,
                revision=event.revision,
            )
            return checks.but(rounds=(*earlier, latest), conclusion=None, turned_back=())
        case e.Concluded():
            return checks.but(conclusion=Conclusion(text=event.text))
        case e.Reviewed() if checks.conclusion:
            return checks.but(conclusion=checks.conclusion.but(verdict=event.verdict))
        case e.Joined():
            checks = checks.but(tester_work=event.work)
            if event.change is None:
                return checks.but(rounds=checks.rounds[:-1])
            return _with_last(checks, checks.rounds[-1].but(change=event.change))
        case e.Tested():
            return _tested(task, event)
        case e.BatchTested():
            return checks.but(test_runs=checks.test_runs + 1)
        case e.Reviewed():
            return _with_last(checks, checks.rounds[-1].but(verdict=event.verdict))
        case e.Rebased() if event.change:
            last = checks.rounds[-1]
            if follows_other_work(task, event) or event.change.patch_id != last.change.patch_id:
                last = last.but(verdict=None, scrutiny=None)
            return _with_last(checks, last.but(change=event.change, tests=None, checks=()))
        case e.PullMerged() if published := task.following.published:
            earlier = checks.rounds[: task.following.submissions - 1]
            return checks.but(rounds=(*earlier, published))
        case _:
            return checks


def judge_tests(task: Task, event: e.Tested) -> TestJudgement:
    outcome = event.result.outcome
    if outcome == "timed_out":
        return "timed_out"
    if task.writes_tests and not remedy(event.result.ending):  # A kill proves nothing.
        return "tester_done" if outcome == "failed" else "not_failing"
    if outcome == "failed":
        unchecked = any(check.outcome == "failed" for check in event.checks)
        return "checks_failed" if unchecked else "tests_failed"
    if task.checks.rounds[-1].verdict and not event.rewrite:
        return "still_accepted"
    return "tampered" if _new_tampering(task.checks, event) else "passed"


def follows_other_work(task: Task, event: e.Rebased) -> bool:
    """Whether the tasks that it comes after have changed since it last started from them."""
    now = event.start.footing.follows if event.start.footing else {}
    return {work.patch_id for work in now.values()} != {w.patch_id for w in task.follows.values()}


def rewritten(round: Round, rewrite: Rewrite) -> Round:
    """It is another change now, so no earlier review or approval covers it."""
    files = tuple(dict.fromkeys(round.rewritten + rewrite.files))
    return round.but(change=rewrite.change, rewritten=files, verdict=None, scrutiny=None)


def _new_tampering(checks: Checks, event: e.Tested) -> list[str]:
    report = event.scrutiny or checks.rounds[-1].scrutiny
    if not report or report.reason:
        return []
    return [way for way in report.tampering if way not in checks.challenged]


def _tested(task: Task, event: e.Tested) -> Checks:
    checks, last, judgement = task.checks, task.checks.rounds[-1], judge_tests(task, event)
    last = rewritten(last, event.rewrite) if event.rewrite else last
    report = event.scrutiny or last.scrutiny
    last = last.but(tests=event.result, scrutiny=report, checks=event.checks)
    if judgement in ("checks_failed", "tests_failed"):
        last = last.but(verdict=None, scrutiny=None)
    if judgement == "tampered":
        checks = checks.but(challenged=(*checks.challenged, *_new_tampering(checks, event)))
    checks = checks.but(flaky=checks.flaky or event.flaky, test_runs=checks.test_runs + 1)
    return _with_last(_with_result(checks, event.result), last)


def _with_last(checks: Checks, round: Round) -> Checks:
    return checks.but(rounds=(*checks.rounds[:-1], round))


def _with_result(checks: Checks, result: TestResult | None) -> Checks:
    if result is None or result.outcome == "timed_out":
        return checks
    return _with_trial(checks, result.on, result.outcome == "passed")


def _with_trial(checks: Checks, on: str, passed: bool) -> Checks:
    trials = dict([*checks.trials.items(), (on, passed)][-_TRIALS_KEPT:]) if on else checks.trials
    return checks.but(trials=trials, flaky=checks.flaky or checks.trials.get(on, passed) != passed)
