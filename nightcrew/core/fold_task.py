"""The part of the fold that follows one task.

    setup -> coding -> testing -> reviewing -> delivering -> done
               ^        |   ^         |          |    |        |
               +--------+---|---------+----------+    |        |   red tests, findings, a person
               |            |                         v        |
               +------------+--------------------- syncing <---+   the base or the branch moved

The phase outlasts a stay on the shelf, so a retry carries on where the task stood.
"""

from nightcrew.core import events as e
from nightcrew.core.detectors import after_call, after_reply
from nightcrew.core.evidence import Round, TestResult
from nightcrew.core.fold_conversations import (
    answered,
    delegated,
    replace_conversation,
    with_conversation,
    with_note,
)
from nightcrew.core.state import Conversation, Leave, Note, Shift, Task, Tries, Watch
from nightcrew.core.values import BlobId

_FLAGS_KEPT = 20
_TRIALS_KEPT = 20
_RELEASES_KEPT = 50


def apply_to_task(task: Task, event: e.TaskEvent, t: float) -> Task:
    if isinstance(event, e.StepEvent):
        return _apply_step_event(_charged(task, event), event)
    match event:
        case e.TaskHeld():
            return task.but(status="working", held=event.cause, reason=event.detail)
        case e.TaskBlocked():
            return task.but(status="waiting", request=event.request, held=None, reason=None)
        case e.TaskWarned():
            return _warned(task, event)
        case e.TaskFlagged():
            return task.but(flags=(*task.flags, event.flag)[-_FLAGS_KEPT:])
        case e.TaskDeclined() if task.writes_tests:  # It has no branch to bank its work on.
            return task.but(status="shelved", reason=event.reason, request=None, held=None)
        case e.TaskDeclined():
            return task.but(status="working", declined_at=t, ending=event.reason, tries=Tries())
        case e.TaskShelved():
            cleared = task.but(ending=None, declined_at=0, request=None, held=None)
            return cleared.but(status="shelved", reason=event.reason, output=event.output)
        case e.TaskRetried():
            return _retried(task)
        case e.Steered():
            note = Note(prompt="rejected" if event.rejection else "steered", text=event.message)
            steering = (*task.steering, event.message)
            return with_note(task, "coder", note).but(steering=steering, steered=True)
        case e.TaskReopened():
            return _reopened(task)
        case e.TaskDropped():
            return task.but(dropped=event.reason)
        case e.TaskSkipped():
            return _skipped(task, event.reason).but(skipped_for=event.follows)
        case e.LeftBehind():
            task = task.but(phase="syncing", on_branch=None, shift=task.shift.but(rebases=0))
            return _fresh_shift(task) if task.ended else task
        case e.TestsTried():
            return _tried(task, event.on, event.passed)
        case e.Briefed():
            return _briefed(task, event)
        case e.Submitted():
            return _submitted(task, event, t)
        case e.GaveUp():
            author = "tester" if task.writes_tests else "coder"
            return task.but(phase="coding", ending=f"The {author} gave up: {event.reason}")
        case e.TesterCalled():
            return task
        case e.Delegated():
            return delegated(task, event)
        case e.Answered():
            return answered(task, event)
        case e.Reviewed():
            task = _with_round(task, verdict=event.verdict)
            if event.verdict.accept:
                return task.but(phase="delivering")
            return with_note(task.but(phase="coding"), "coder", Note(prompt="findings"))


def _apply_step_event(task: Task, event: e.StepEvent) -> Task:
    match event:
        case e.StepStarted():
            return task.but(
                status="working",
                attempt=event,
                attempts=event.attempt,
                sent=False,
                held=None,
                reason=None,
                tries=task.tries.but(begun=True),
            )
        case e.ModelSent():
            if task.attempt and task.attempt.does == "model":
                task = with_conversation(task, task.role, request=event.request)
            return task.but(sent=True)
        case e.ToolSent():
            return task.but(leave=task.leave and task.leave.but(stage="sent"))
        case e.StepFailed():
            return _failed(task.but(attempt=None), event)
        case _:
            return _apply_outcome(task.but(attempt=None, tries=Tries()), event)


def _apply_outcome(task: Task, event: e.Outcome) -> Task:
    match event:
        case e.Prepared():
            task = _with_result(task, event.baseline).but(baseline=event.baseline)
            packs = _with_pack(task, event.pack)
            return task.but(phase="coding", start=event, snapshot=event.snapshot, packs=packs)
        case e.ModelReplied():
            return _replied(task, event)
        case e.Compacted():
            old, number = task.conversation, task.conversations + 1
            new = Conversation(number=number, messages=event.messages, unmeasured=event.size)
            kept = new.but(notes=old.notes, watch=old.watch)
            task = replace_conversation(task, task.role, kept)
            return task.but(conversations=number, turns=task.turns + 1)
        case e.ToolFinished():
            return _tool_finished(task, event)
        case e.ToolAsked():  # The call has been counted, and is not counted again.
            return task.but(leave=Leave(call=event.call), tries=Tries(begun=True))
        case e.Connected():
            return task.but(toolkits=task.toolkits | event.toolkits)
        case e.Joined():
            return _joined(task, event)
        case e.Tested():
            return _tested(task, event)
        case e.Delivered():
            on_branch = task.rounds[-1].change.patch_id
            task = _released(task).but(
                branch=event.branch, commit=event.commit, tip=event.commit, on_branch=on_branch
            )
            return task if event.onward else task.but(status="done", dropped=None)
        case e.Proposed():
            return task.but(status="done", dropped=None, pull_request=event.pull_request)
        case e.Outdated():
            return task.but(phase="syncing")
        case e.Synced():
            return _synced(task, event)
        case e.Merged():
            files = tuple(dict.fromkeys(task.merged_files + task.rounds[-1].change.files))
            task = _released(task).but(merged=event.commit, commit=event.commit, merged_files=files)
            return task.but(status="done", dropped=None)
        case e.Banked():
            banked = task.banked if event.commit == task.commit else event.commit
            return task.but(declined_at=0, branch=event.branch, commit=event.commit, banked=banked)


def _with_round(task: Task, **changes: object) -> Task:
    return task.but(rounds=(*task.rounds[:-1], task.rounds[-1].but(**changes)))


def _with_pack(task: Task, pack: BlobId | None) -> tuple[BlobId, ...]:
    return (*task.packs, pack) if pack else task.packs


def _released(task: Task) -> Task:
    return task.but(released=(*task.released, task.rounds[-1].change.patch_id)[-_RELEASES_KEPT:])


def _charged(task: Task, event: e.StepEvent) -> Task:
    return task.but(
        spent=task.spent + event.spend,
        shift=task.shift.but(seconds=task.shift.seconds + event.spend.time),
    )


def _failed(task: Task, event: e.StepFailed) -> Task:
    tries = task.tries.but(
        failures=task.tries.failures + (event.retry_at is not None),
        counted=task.tries.counted + event.counted,
        lost=task.tries.lost + (event.fault == "lost"),
        retry_at=event.retry_at or 0,
    )
    if event.fault == "overflow":
        task = with_conversation(task, task.role, overflows=task.conversation.overflows + 1)
    return task.but(
        tries=tries,
        shift=task.shift.but(retries=task.shift.retries + event.counted),
        failed_attempts=task.failed_attempts + 1,
        reason=f"Will retry after: {event.error}" if event.retry_at else None,
    )


def _briefed(task: Task, event: e.Briefed) -> Task:
    old = task.conversation_of(event.role)
    number = old.number or task.conversations + 1
    return with_conversation(
        task.but(conversations=max(number, task.conversations)),
        event.role,
        number=number,
        messages=old.messages + event.messages,
        unmeasured=old.unmeasured + event.size,
        notes=(),
    )


def _replied(task: Task, event: e.ModelReplied) -> Task:
    role, old = task.role, task.conversation
    task = task.but(replies=task.replies | {role: task.replies.get(role, 0) + 1})
    if event.ending == "refused":  # It stays out of the conversation, which a retry sends again.
        return task.but(turns=task.turns + 1, ending=f"The {role}'s model refused to answer.")
    task = with_conversation(
        task.but(turn_seconds=event.spend.time),
        role,
        messages=(*old.messages, event.message),
        measured=event.spend.tokens,
        unmeasured=0,
        reply=event.message,
        calls=event.calls,
        answered=0,
        cut_off=event.ending == "cut_off",
        watch=after_reply(old.watch, silent=not event.calls),
    )
    if event.calls:
        return task
    nudge = Note(prompt="cut_off" if event.ending == "cut_off" else "no_call")
    return with_note(task.but(turns=task.turns + 1), role, nudge)


def _tool_finished(task: Task, event: e.ToolFinished) -> Task:
    role, old = task.role, task.conversation
    snapshot = event.snapshot or task.snapshot
    task = with_conversation(
        task,
        role,
        messages=(*old.messages, event.message),
        unmeasured=old.unmeasured + event.size,
        answered=old.answered + 1,
        verdicts=old.verdicts + (event.tool == "verdict"),
        watch=after_call(old.watch, event, str(snapshot)),
    )
    return task.but(
        snapshot=snapshot,
        leave=None,
        packs=_with_pack(task, event.pack),
        left_out=task.left_out if event.left_out is None else event.left_out,
        ran_commands=task.ran_commands or (role == "coder" and event.tool in ("bash", "run_tests")),
        turn_seconds=task.turn_seconds + event.spend.time,
        turns=task.turns + (old.answered + 1 == len(old.calls)),
    )


def _submitted(task: Task, event: e.Submitted, t: float) -> Task:
    untested = bool(task.rounds) and task.rounds[-1].tests is None
    earlier = task.rounds[:-1] if untested else task.rounds
    if task.rounds and event.change.tree != task.rounds[-1].change.tree:
        # A patch id ignores where in a file a hunk lies, so it vouches only for a rebase.
        task = task.but(approval=None, excused=None, on_branch=None)
    latest = Round(change=event.change, summary=event.summary, revised=event.revised, at=t)
    return task.but(
        phase="testing", ending=None, conflicts=(), revising=False, rounds=(*earlier, latest)
    )


def _tried(task: Task, on: str, passed: bool) -> Task:
    trials = dict([*task.trials.items(), (on, passed)][-_TRIALS_KEPT:]) if on else task.trials
    return task.but(trials=trials, flaky=task.flaky or task.trials.get(on, passed) != passed)


def _with_result(task: Task, result: TestResult | None) -> Task:
    if result is None or result.outcome == "timed_out":
        return task
    return _tried(task, result.on, result.outcome == "passed")


def _tested(task: Task, event: e.Tested) -> Task:
    result, scrutiny = event.result, event.scrutiny or task.rounds[-1].scrutiny
    timeouts = task.shift.test_timeouts + 1 if result.outcome == "timed_out" else 0
    task = _with_result(task.but(flaky=task.flaky or event.flaky), result)
    task = _with_round(task, tests=result, scrutiny=scrutiny).but(
        test_runs=task.test_runs + 1, shift=task.shift.but(test_timeouts=timeouts)
    )
    match result.outcome:
        case "failed" if task.writes_tests:  # They fail on the base, as they must.
            return task.but(status="done", dropped=None)
        case "passed" if task.writes_tests:
            return with_note(task.but(phase="coding"), "tester", Note(prompt="not_failing"))
        case "passed" if task.rounds[-1].verdict:  # It was only moved to a newer base.
            return task.but(phase="delivering")
        case "passed" if new := [t for t in task.rounds[-1].tampering if t not in task.challenged]:
            task = task.but(phase="coding", challenged=(*task.challenged, *new))
            return with_note(task, "coder", Note(prompt="tampered"))
        case "passed":
            return task.but(phase="reviewing", reviewer=Conversation())
        case "failed":
            task = _with_round(task, verdict=None, scrutiny=None).but(phase="coding")
            return with_note(task, "coder", Note(prompt="tests_failed"))
        case "timed_out":
            return task


def _joined(task: Task, event: e.Joined) -> Task:
    task = with_note(task, "coder", Note(prompt="joined")).but(
        tester_work=event.work,
        snapshot=event.snapshot,
        packs=_with_pack(task, event.pack),
        conflicts=event.conflicts,
        flags=(*task.flags, *event.work.findings),
    )
    if event.change is None:
        return task.but(phase="coding", rounds=task.rounds[:-1])
    return _with_round(task, change=event.change)


def _warned(task: Task, event: e.TaskWarned) -> Task:
    task = with_note(task, event.role, Note(prompt="stall", text=event.detail))
    if event.detector == "polish":
        return task.but(shift=task.shift.but(polish_warned_at=len(task.rounds)))
    watch = task.conversation_of(event.role).watch
    warned = (*watch.warned, event.detector)
    return with_conversation(task, event.role, watch=watch.but(warned=warned))


def _synced(task: Task, event: e.Synced) -> Task:
    moved = task.but(
        start=event.start,
        snapshot=event.snapshot,
        packs=tuple(filter(None, [event.start.pack, event.pack])),
        tip=event.tip,
        merged=None,
        conflicts=event.conflicts,
        shift=task.shift.but(
            first_round=len(task.rounds) - bool(event.change),
            rebases=task.shift.rebases + 1 if event.change else 0,
        ),
    )
    if event.snapshot != task.snapshot:
        notes = [note for note in task.coder.notes if note.prompt != "synced"]
        moved = with_conversation(moved, "coder", notes=(Note(prompt="synced"), *notes))
    if event.change is None:
        return moved.but(phase="coding", approval=None)
    last = task.rounds[-1]
    if _followed(event.start) != _followed(task.start):
        moved = _with_round(moved, verdict=None, scrutiny=None).but(approval=None)
    elif event.change.patch_id != last.change.patch_id:
        moved = _with_round(moved, verdict=None, scrutiny=None)
    return _with_round(moved, change=event.change, tests=None).but(phase="testing")


def _followed(start: e.Prepared | None) -> set[str]:
    follows = start.footing.follows if start and start.footing else {}
    return {work.patch_id for work in follows.values()}


def _reopened(task: Task) -> Task:
    """Work that was delivered may have been built on since, so it is brought up to date first."""
    delivered = task.phase in ("delivering", "syncing") and (task.tip or task.merged)
    phase = "setup" if task.start is None else "syncing" if delivered else "coding"
    task = task.but(delegates=())  # The coder hears the person first, and may ask again.
    # The calls of an unfinished turn come first, and one of them may be `submit`.
    task = task.but(
        phase=phase,
        steered=task.conversation.mid_turn,
        revising=True,
        approval=None,
        on_branch=None,
        ending=None,
    )
    if not task.ended:
        return task.but(
            shift=task.shift.but(first_round=len(task.rounds), test_timeouts=0, rebases=0)
        )
    return _fresh_shift(task)


def _skipped(task: Task, reason: str) -> Task:
    """Dropping a task takes back its approval, so a retry asks again."""
    task = task.but(request=None, held=None, ending=None, declined_at=0, approval=None)
    if task.leave and task.leave.stage == "approved":
        task = task.but(leave=Leave(call=task.leave.call))
    return task.but(status="skipped", reason=reason, dropped=None, steered=False)


def _retried(task: Task) -> Task:
    if task.phase == "coding" and task.coder.number and not task.skipped_for:
        task = with_note(task, "coder", Note(prompt="retried", text=task.reason or ""))
    return _fresh_shift(task)


def _fresh_shift(task: Task) -> Task:
    task = with_conversation(task, task.role, watch=Watch(), overflows=0)
    if task.conversation.reply is None and (
        task.role in ("reviewer", "subagent") or not task.turns
    ):
        # It is opened anew, to today's settings.
        task = replace_conversation(task, task.role, Conversation(notes=task.conversation.notes))
    return task.but(
        status="queued",
        reason=None,
        output=None,
        skipped_for=None,
        tries=Tries(),
        shift=Shift(first_round=len(task.rounds) - (task.phase in ("testing", "reviewing"))),
    )
