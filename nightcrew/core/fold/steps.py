"""The part of the fold that follows a task's steps: each intent, then its outcome or failure."""

from nightcrew.core.fold.conversations import replace_conversation, with_conversation, with_note
from nightcrew.core.planning.detectors import after_call, after_reply
from nightcrew.core.state import events as e
from nightcrew.core.state.evidence import TestResult
from nightcrew.core.state.run import Conversation, Note, RetryState, Task, ToolApproval
from nightcrew.core.values import BlobId

_TRIALS_KEPT = 20
_RELEASES_KEPT = 50


def apply_to_step(task: Task, event: e.StepEvent) -> Task:
    task = _charged(task, event)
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
            return _apply_outcome(task.but(attempt=None, tries=RetryState()), event)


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
            return task.but(leave=ToolApproval(call=event.call), tries=RetryState(begun=True))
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
        case e.PullRequestOpened():
            return task.but(status="done", dropped=None, pull_request=event.pull_request)
        case e.Outdated():
            return task.but(phase="syncing")
        case e.Rebased():
            return _rebased(task, event)
        case e.Merged():
            files = tuple(dict.fromkeys(task.merged_files + task.rounds[-1].change.files))
            task = _released(task).but(merged=event.commit, commit=event.commit, merged_files=files)
            return task.but(status="done", dropped=None)
        case e.PartialWorkSaved():
            banked = task.banked if event.commit == task.commit else event.commit
            return task.but(declined_at=0, branch=event.branch, commit=event.commit, banked=banked)


def with_round(task: Task, **changes: object) -> Task:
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
        failed_call=None,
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
    first_failure = old.failed_call is None and (event.failed or event.invalid)
    task = with_conversation(
        task,
        role,
        messages=(*old.messages, event.message),
        unmeasured=old.unmeasured + event.size,
        answered=old.answered + 1,
        failed_call=old.answered if first_failure else old.failed_call,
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


def with_trial(task: Task, on: str, passed: bool) -> Task:
    trials = dict([*task.trials.items(), (on, passed)][-_TRIALS_KEPT:]) if on else task.trials
    return task.but(trials=trials, flaky=task.flaky or task.trials.get(on, passed) != passed)


def _with_result(task: Task, result: TestResult | None) -> Task:
    if result is None or result.outcome == "timed_out":
        return task
    return with_trial(task, result.on, result.outcome == "passed")


def _tested(task: Task, event: e.Tested) -> Task:
    result, scrutiny = event.result, event.scrutiny or task.rounds[-1].scrutiny
    timeouts = task.shift.test_timeouts + 1 if result.outcome == "timed_out" else 0
    task = _with_result(task.but(flaky=task.flaky or event.flaky), result)
    task = with_round(task, tests=result, scrutiny=scrutiny).but(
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
            task = with_round(task, verdict=None, scrutiny=None).but(phase="coding")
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
    return with_round(task, change=event.change)


def _rebased(task: Task, event: e.Rebased) -> Task:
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
    if _patches_followed(moved) != _patches_followed(task):
        moved = with_round(moved, verdict=None, scrutiny=None).but(approval=None)
    elif event.change.patch_id != last.change.patch_id:
        moved = with_round(moved, verdict=None, scrutiny=None)
    return with_round(moved, change=event.change, tests=None).but(phase="testing")


def _patches_followed(task: Task) -> set[str]:
    return {work.patch_id for work in task.follows.values()}
