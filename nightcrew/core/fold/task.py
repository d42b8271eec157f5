"""The part of the fold that follows one task.

    setup -> coding -> testing -> reviewing -> delivering -> done
               ^        |   ^         |          |    |        |
               +--------+---|---------+----------+    |        |   red tests, findings, a person
               |            |                         v        |
               +------------+--------------------- syncing <---+   the base or the branch moved

The phase outlasts a stay on the shelf, so a retry carries on where the task stood.
"""

from nightcrew.core.fold.conversations import (
    answered,
    delegated,
    replace_conversation,
    with_conversation,
    with_note,
)
from nightcrew.core.fold.steps import apply_to_step, with_round, with_trial
from nightcrew.core.state import events as e
from nightcrew.core.state.evidence import Round
from nightcrew.core.state.run import Conversation, Note, RetryState, StallState, Task, ToolApproval

_FLAGS_KEPT = 20


def apply_to_task(task: Task, event: e.TaskEvent, t: float) -> Task:
    if isinstance(event, e.StepEvent):
        return apply_to_step(task, event)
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
            return task.but(
                status="working", declined_at=t, ending=event.reason, tries=RetryState()
            )
        case e.TaskShelved():
            cleared = task.but(ending=None, declined_at=0, request=None, held=None)
            return cleared.but(status="shelved", reason=event.reason, output=event.output)
        case e.TaskRetried():
            return _retried(task)
        case e.Steered():
            note = Note(prompt="rejected" if event.rejection else "steered", text=event.message)
            return with_note(task, "coder", note).but(
                steering=(*task.steering, event.message),
                steered_after=(*task.steered_after, task.coder.reply),
                steered=True,
            )
        case e.TaskReopened():
            return _reopened(task)
        case e.TaskDropped():
            return task.but(dropped=event.reason)
        case e.TaskSkipped():
            return _skipped(task, event.reason).but(skipped_for=event.follows)
        case e.LeftBehind():
            task = task.but(phase="syncing", on_branch=None, shift=task.shift.but(rebases=0))
            return _with_fresh_limits(task) if task.ended else task
        case e.TestsTried():
            return with_trial(task, event.on, event.passed)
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
            task = with_round(task, verdict=event.verdict)
            if event.verdict.accept:
                return task.but(phase="delivering")
            return with_note(task.but(phase="coding"), "coder", Note(prompt="findings"))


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


def _submitted(task: Task, event: e.Submitted, t: float) -> Task:
    untested = bool(task.rounds) and task.rounds[-1].tests is None
    earlier = task.rounds[:-1] if untested else task.rounds
    if task.rounds and event.change.tree != task.rounds[-1].change.tree:
        # An id that an earlier release made ignores where in a file a hunk lies.
        task = task.but(approval=None, excused=None, on_branch=None)
    latest = Round(change=event.change, summary=event.summary, revised=event.revised, at=t)
    return task.but(
        phase="testing", ending=None, conflicts=(), revising=False, rounds=(*earlier, latest)
    )


def _warned(task: Task, event: e.TaskWarned) -> Task:
    task = with_note(task, event.role, Note(prompt="stall", text=event.detail))
    if event.detector == "polish":
        return task.but(shift=task.shift.but(polish_warned_at=len(task.rounds)))
    watch = task.conversation_of(event.role).watch
    warned = (*watch.warned, event.detector)
    return with_conversation(task, event.role, watch=watch.but(warned=warned))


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
    return _with_fresh_limits(task)


def _skipped(task: Task, reason: str) -> Task:
    """Dropping a task takes back its approval, so a retry asks again."""
    task = task.but(request=None, held=None, ending=None, declined_at=0, approval=None)
    if task.leave and task.leave.stage == "approved":
        task = task.but(leave=ToolApproval(call=task.leave.call))
    return task.but(status="skipped", reason=reason, dropped=None, steered=False)


def _retried(task: Task) -> Task:
    if task.phase == "coding" and task.coder.number and not task.skipped_for:
        task = with_note(task, "coder", Note(prompt="retried", text=task.reason or ""))
    return _with_fresh_limits(task)


def _with_fresh_limits(task: Task) -> Task:
    task = with_conversation(task, task.role, watch=StallState(), overflows=0)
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
        tries=RetryState(),
        shift=task.fresh_usage,
    )
