"""The part of the fold that follows the agents' conversations."""

from nightcrew.core.fold import subagents
from nightcrew.core.fold.checks import judge_tests
from nightcrew.core.fold.lifecycle import is_requeued, next_phase
from nightcrew.core.fold.questions import is_awaited, overturns_guess
from nightcrew.core.limits.caching import SLOW
from nightcrew.core.planning.stall_detectors import after_call, after_reply
from nightcrew.core.state import events as e
from nightcrew.core.state.agents import (
    Agents,
    Conversation,
    Note,
    StallState,
    ToolApproval,
    ToolApprovalStage,
)
from nightcrew.core.state.task import Task
from nightcrew.core.text import listed


def apply(task: Task, event: e.TaskEvent) -> Agents:
    agents = _with_pace(_with_notes(task, _with_turns(task, event), event), event)
    if is_requeued(task, event):
        return _restarted(task.but(agents=agents, phase=next_phase(task, event)))
    return agents


def _with_turns(task: Task, event: e.TaskEvent) -> Agents:
    agents, approval = task.agents, task.agents.tool_approval
    match event:
        case e.ModelSent() if task.attempts.current and task.attempts.current.does == "model":
            return agents.with_conversation(task.role, task.conversation.but(request=event.request))
        case e.ModelReplied():
            return _replied(task, event)
        case e.ToolFinished():
            return _tool_finished(task, event)
        case e.Briefed():
            return _briefed(agents, event)
        case e.StepFailed(fault="overflow"):
            old = task.conversation
            return agents.with_conversation(task.role, old.but(overflows=old.overflows + 1))
        case e.StepFailed(fault="refused") if intent := task.attempts.current:
            old = task.conversation
            new = old.but(refused_by=(*old.refused_by, int(intent.fallback)), refused=True)
            return agents.with_conversation(task.role, new)
        case e.Compacted():
            old, number = task.conversation, agents.conversations + 1
            new = Conversation(number=number, messages=event.messages, unmeasured=event.size)
            agents = agents.with_conversation(task.role, new.but(notes=old.notes, stall=old.stall))
            return agents.but(conversations=number, turns=agents.turns + 1)
        case e.Tested() if judge_tests(task, event) == "passed":
            return agents.but(reviewer=Conversation())
        case e.Concluded():
            return agents.but(reviewer=Conversation())
        case e.Delegated():
            return subagents.delegated(agents, event)
        case e.Answered():
            return subagents.answered(agents, event)
        case e.TaskReopened():  # The coder reads the person's message first, and may ask again.
            return agents.but(delegates=())
        case e.Connected():
            return agents.but(toolkits=agents.toolkits | event.toolkits)
        case e.ToolAsked():
            return agents.but(tool_approval=ToolApproval(call=event.call))
        case e.ToolSent() if approval:
            return agents.but(tool_approval=approval.but(stage="sent"))
        case e.TaskSkipped() if approval and approval.stage == "approved":  # A retry asks again.
            return agents.but(tool_approval=ToolApproval(call=approval.call))
        case _:
            return agents


def _with_notes(task: Task, agents: Agents, event: e.TaskEvent) -> Agents:
    """What an agent must be told at its next turn. Each note names a file in `prompts/`."""
    match event:
        case e.ModelReplied() if not event.calls and event.ending != "refused":
            return agents.with_note(
                task.role, "cut_off" if event.ending == "cut_off" else "no_call"
            )
        case e.Tested():
            judgement = judge_tests(task, event)
            if event.rewrite:
                agents = agents.with_note("coder", "rewritten", listed(event.rewrite.files, 20))
            sent_back = judgement in ("checks_failed", "tests_failed", "tampered", "not_failing")
            return agents.with_note("coder", judgement) if sent_back else agents
        case e.Reviewed() if not event.verdict.accept:
            return agents.with_note(
                "coder", "answer_rejected" if task.checks.conclusion else "findings"
            )
        case e.FindingPassedOn() if agents.coder.number:
            return agents.with_note("coder", "new_finding", event.text)
        case e.QuestionAnswered():
            is_news = is_awaited(task.questions[event.number]) or overturns_guess(task, event)
            return agents.with_note("coder", "answered", str(event.number)) if is_news else agents
        case e.Joined():
            return agents.with_note("coder", "joined")
        case e.Rebased() if event.snapshot != task.files.snapshot:
            notes = [note for note in agents.coder.notes if note.prompt != "synced"]
            return agents.but(coder=agents.coder.but(notes=(Note(prompt="synced"), *notes)))
        case e.Steered():
            prompt = "rejected" if event.rejection else "steered"
            return agents.with_note("coder", prompt, event.message)
        case e.FeedbackTaken() if any(item.about != "base" for item in event.feedback):
            return agents.with_note("coder", "feedback")
        case e.PullMerged():
            return agents.but(coder=agents.coder.but(notes=()), delegates=())
        case e.TaskWarned():
            return _warned(agents.with_note(event.role, "stall", event.detail), event)
        case e.TaskRetried() if task.phase == "coding" and not task.skipped_for:
            begun = agents.coder.number > 0
            return agents.with_note("coder", "retried", task.reason or "") if begun else agents
        case _:
            return agents


def _with_pace(agents: Agents, event: e.TaskEvent) -> Agents:
    tested = isinstance(event, e.Tested) or (isinstance(event, e.Prepared) and event.baseline)
    if tested and isinstance(event, e.StepFact) and event.spend.time > SLOW:
        return agents.but(slow_tests=True)
    return agents.but(slow_turns=True) if agents.turn_seconds > SLOW else agents


def _briefed(agents: Agents, event: e.Briefed) -> Agents:
    old = agents.conversation_of(event.role)
    new = old.but(
        number=old.number or agents.conversations + 1,
        messages=old.messages + event.messages,
        unmeasured=old.unmeasured + event.size,
        notes=(),
    )
    conversations = max(new.number, agents.conversations)
    return agents.with_conversation(event.role, new).but(conversations=conversations)


def _replied(task: Task, event: e.ModelReplied) -> Agents:
    agents, role, old = task.agents, task.role, task.conversation
    agents = agents.but(replies=agents.replies | {role: agents.replies.get(role, 0) + 1})
    if event.ending == "refused":  # It stays out of the conversation, which a retry sends again.
        return agents.but(turns=agents.turns + 1)
    new = old.but(
        messages=(*old.messages, event.message),
        measured=event.spend.tokens,
        unmeasured=0,
        refused=False,
        reply=event.message,
        calls=event.calls,
        answered=0,
        failed_call=None,
        unread_guide=False,
        cut_off=event.ending == "cut_off",
        stall=after_reply(old.stall, silent=not event.calls),
    )
    return agents.with_conversation(role, new).but(
        turn_seconds=event.spend.time, turns=agents.turns + (not event.calls)
    )


def _tool_finished(task: Task, event: e.ToolFinished) -> Agents:
    agents, role, old = task.agents, task.role, task.conversation
    first_failure = old.failed_call is None and (event.failed or event.invalid)
    new = old.but(
        messages=(*old.messages, event.message),
        unmeasured=old.unmeasured + event.size,
        answered=old.answered + 1,
        failed_call=old.answered if first_failure else old.failed_call,
        verdicts=old.verdicts + (event.tool == "verdict"),
        guides=old.guides + event.guides,
        unread_guide=old.unread_guide or bool(event.guides),
        stall=after_call(old.stall, event, str(event.snapshot or task.files.snapshot)),
    )
    ran_command = role == "coder" and event.tool in ("bash", "run_tests")
    return agents.with_conversation(role, new).but(
        tool_approval=None,
        ran_commands=agents.ran_commands or ran_command,
        turn_seconds=agents.turn_seconds + event.spend.time,
        turns=agents.turns + (new.answered == len(old.calls)),
    )


def _warned(agents: Agents, event: e.TaskWarned) -> Agents:
    if event.detector == "polish":  # It looks at reviews, so `usage` remembers it.
        return agents
    old = agents.conversation_of(event.role)
    stall = old.stall.but(warned=(*old.stall.warned, event.detector))
    return agents.with_conversation(event.role, old.but(stall=stall))


def _restarted(task: Task) -> Agents:
    old = task.conversation
    if old.refused:  # Whatever was refused is somewhere in it, and would be refused again.
        notes = (note for note in old.notes if note.prompt not in ("refused", "retried"))
        why = Note(prompt="refused", text=str(task.attempts.count + 1))
        new = Conversation(notes=(why, *notes))
    elif old.reply is None and (task.role in ("reviewer", "subagent") or not task.agents.turns):
        new = Conversation(notes=old.notes)  # It is opened anew, to today's settings.
    else:
        new = old.but(stall=StallState(), overflows=0, refused_by=())
    return task.agents.with_conversation(task.role, new)


def after_answer(agents: Agents, asked: e.RequestOpened, answer: e.RequestClosed) -> Agents:
    if asked.call is None or answer.answer == "withdrawn":
        return agents
    stage: ToolApprovalStage
    if answer.answer == "approved":
        stage = "approved" if asked.about == "tool" else "happened"
    else:  # A call in doubt that did not happen is made again, unless the answer is final.
        stage = "declined" if asked.about == "tool" or answer.final else "approved"
    approval = ToolApproval(call=asked.call, stage=stage, reason=answer.reason)
    return agents.but(tool_approval=approval)
