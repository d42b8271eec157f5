"""Events to record between steps: a warning, a flag, the shelf, the curfew, the end of the run."""

from nightcrew.core.approvals.gate import ask_at_gate
from nightcrew.core.approvals.questions import pending_for_questions
from nightcrew.core.approvals.requests import withdrawn
from nightcrew.core.durations import format_duration
from nightcrew.core.planning.dependencies import handed_down, pending_for_dependencies
from nightcrew.core.planning.effects import pending_for_effects
from nightcrew.core.planning.following import pending_for_pull, polling_request
from nightcrew.core.planning.plans import is_full
from nightcrew.core.planning.stall_detectors import find_stall, is_narrow_rejection, is_polishing
from nightcrew.core.planning.tester import call_testers, note_missing_tests
from nightcrew.core.state.events import (
    Answered,
    Event,
    RequestOpened,
    RunFinished,
    RunFollowing,
    RunPaused,
    RunResumed,
    TaskFlagged,
    TaskReopened,
    TaskShelved,
    TaskSkipped,
    TaskWarned,
)
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import count, listed, one_line
from nightcrew.core.tools.mcp import request_tool_approval


def pending_for_run(run: Run, now: float) -> list[Event]:
    """Ask again once these are recorded, until there is nothing."""
    if run.finished:
        return []
    if due := call_testers(run) or pending_for_effects(run):
        return due
    if not run.open_pulls and (asked := polling_request(run)):
        return withdrawn(asked, "no pull request is followed any more")
    if run.over and run.open_pulls:
        return [] if run.announced_end else [RunFollowing()]
    if run.over:
        return [RunFinished()]
    return pause_at_curfew(run, now)


def pause_at_curfew(run: Run, now: float) -> list[Event]:
    if run.curfew is None or now < run.curfew or run.status != "running":
        return []
    return [RunPaused(reason="the curfew has passed (timeouts.curfew)")]


def skip_passed_curfew(run: Run, now: float) -> list[Event]:
    """A curfew that passed while the run was parked must not pause it when a person answers."""
    passed = run.curfew is not None and now >= run.curfew
    return [RunResumed()] if passed and run.status in ("parked", "following") else []


def pending_for_task(run: Run, task: Task) -> list[Event]:
    """Ask again once these are recorded, until there is nothing."""
    if task.attempts.current or (task.declined_at and not task.dropped):
        return []
    own = _own_request(run, task)
    if due := pending_for_pull(run, task, own):
        return due
    if task.dropped:
        return [
            *withdrawn(own, "the task was dropped"),
            TaskSkipped(task=task.id, reason=task.dropped),
        ]
    # The next attempt at a delivery that was cut off first finds out whether it happened.
    in_doubt = task.mid_delivery
    if task.steering.pending and (task.ended or not (task.conversation.mid_turn or in_doubt)):
        stale = withdrawn([r for r in own if r.round], "the change is being revised")
        return [*stale, TaskReopened(task=task.id)]
    if due := handed_down(run, task) or pending_for_questions(run, task):
        return due
    if not (in_doubt or (task.active and task.conversation.mid_turn)) and (
        chained := pending_for_dependencies(run, task)
    ):
        return [*withdrawn(own, "a task that it is after has changed"), chained]
    if not task.active or task.conversation.mid_turn or run.awaited(task):
        return request_tool_approval(run, task)
    if task.phase == "delivering":
        new = [flag for flag in _flags(run, task) if flag not in task.flags]
        return [TaskFlagged(task=task.id, flag=flag) for flag in new] or ask_at_gate(run, task)
    if shelved := _over_a_limit(run, task):
        return [shelved]
    if task.phase in ("coding", "reviewing"):
        return _polish_loop(run, task) or _stall(run, task)
    return note_missing_tests(run, task)


def _own_request(run: Run, task: Task) -> list[RequestOpened]:
    """The request that the task waits for, unless another task waits for it too."""
    if not task.request or sum(t.request == task.request for t in run.tasks.values()) > 1:
        return []
    return [run.requests[task.request].opened]


def _over_a_limit(run: Run, task: Task) -> TaskShelved | None:
    timeouts, rounds = run.settings.timeouts, task.counted_rounds
    tests = task.checks.rounds[-1].tests if task.checks.rounds else None
    output = None
    if task.ending:
        reason = task.ending
    elif tests and task.usage.test_timeouts >= len(timeouts.test):
        limits = ", then ".join(map(format_duration, timeouts.test))
        reason, output = f"The tests timed out after {limits} (timeouts.test).", tests.output
    elif task.phase == "coding" and task.usage.conclusions >= run.settings.limits.review_rounds:
        answers = count(task.usage.conclusions, "round")
        reason = f"Its answer was not accepted in {answers} (limits.review_rounds)."
    elif task.phase == "coding" and len(rounds) >= run.settings.limits.review_rounds:
        verdict = rounds[-1].verdict
        last = f"was rejected: {verdict.findings[0].comment}" if verdict else "failed the tests."
        if task.writes_tests:
            last = "had no test that fails on the base commit."
        elif failing := [check.command for check in rounds[-1].failed_checks]:
            last = f"failed the checks: {listed(failing)}"
        elif rounds[-1].tampering and not verdict:
            last = f"got round existing {rounds[-1].guards}: {rounds[-1].tampering[0]}"
        reason = (
            f"Not accepted in {count(len(rounds), 'round')} (limits.review_rounds). "
            f"The last submission {one_line(last, 300)}"
        )
        output = tests.output if tests and not verdict else None
    elif task.phase == "syncing" and task.usage.rebases >= run.settings.retry.attempts:
        rebases = count(task.usage.rebases, "rebase")
        reason = f"The base moved again during each of {rebases} (retry.attempts)."
    elif task.usage.seconds >= timeouts.task:
        reason = f"The task timed out after {format_duration(timeouts.task)} (timeouts.task)."
    elif (
        task.phase in ("coding", "reviewing")
        and task.conversation.reply is None
        and is_full(run, task)
    ):
        reason = (
            f"The brief and the system prompt alone (about {task.conversation.tokens:,} tokens) "
            f"overflow the {task.role}'s context window. Shorten the brief, or mend "
            "model.context_window or limits.context_tokens."
        )
    else:
        return None
    return TaskShelved(task=task.id, reason=reason, output=output)


def _stall(run: Run, task: Task) -> list[Event]:
    stall = find_stall(task.conversation.stall, run.settings.detectors)
    if stall is None:
        return []
    if stall.hopeless:
        reason = f"The {task.role} stalled: {stall.detail} (detectors.{stall.detector})."
        if task.role == "subagent":
            return [Answered(task=task.id, depth=task.depth, reason=reason)]
        return [TaskShelved(task=task.id, reason=reason)]
    return [TaskWarned(task=task.id, role=task.role, detector=stall.detector, detail=stall.detail)]


def _polish_loop(run: Run, task: Task) -> list[Event]:
    reviewed = [round for round in task.counted_rounds if round.verdict]
    warned_at = task.usage.polish_warned_at
    if task.phase != "coding" or not reviewed or warned_at == len(task.checks.rounds):
        return []
    if not is_narrow_rejection(task.checks.rounds[-1]):
        return []
    sizes = ", ".join(str(r.revised) for r in reviewed[-run.settings.detectors.polish_rounds :])
    detail = f"revisions of {sizes} lines were each rejected over one file at most"
    before = reviewed[-run.settings.detectors.polish_rounds - 1 : -1]
    small = any(reviewed[-1].revised <= round.revised for round in before)
    if (
        warned_at
        and small
        and all(is_narrow_rejection(r) for r in task.checks.rounds[warned_at:] if r.verdict)
    ):
        reason = f"The review stalled in a polish loop: {detail} (detectors.polish_rounds)."
        return [TaskShelved(task=task.id, reason=reason)]
    if is_polishing(reviewed, run.settings.detectors):
        return [TaskWarned(task=task.id, role="coder", detector="polish", detail=detail)]
    return []


def _flags(run: Run, task: Task) -> list[str]:
    """What a person should know about a change that was accepted."""
    earlier = [round for round in task.checks.rounds[:-1] if round.verdict]
    flags = []
    if is_polishing(earlier, run.settings.detectors):
        flags.append(
            "Possible placation: the reviewer accepted after a slide of ever smaller revisions."
        )
    tests, junit = task.checks.rounds[-1].tests, run.settings.tests.junit
    if junit and tests and not tests.cases and not task.spec.test:
        flags.append(f"The test command wrote no JUnit report to {junit} (tests.junit).")
    return flags
