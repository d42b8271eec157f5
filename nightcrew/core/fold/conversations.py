"""The part of the fold that finds a role's conversation, and keeps the stack of sub-agents."""

from nightcrew.core.planning.detectors import after_answer
from nightcrew.core.state import events as e
from nightcrew.core.state.run import Conversation, Delegate, Note, Task
from nightcrew.core.values import Role


def with_note(task: Task, role: Role, note: Note) -> Task:
    return with_conversation(task, role, notes=(*task.conversation_of(role).notes, note))


def with_conversation(task: Task, role: Role, **changes: object) -> Task:
    return replace_conversation(task, role, task.conversation_of(role).but(**changes))


def replace_conversation(task: Task, role: Role, new: Conversation) -> Task:
    match role:
        case "coder" | "tester":
            return task.but(coder=new)
        case "reviewer":
            return task.but(reviewer=new)
        case "subagent":
            return _at(task, task.delegate_at_work, new)


def delegated(task: Task, event: e.Delegated) -> Task:
    """It goes under those that were asked before it, so that they are answered in order."""
    place = _place(task, event.depth - 1)
    new = Delegate(
        question=event.question,
        call=event.call,
        depth=event.depth,
        position=len(_conversation(task, place).messages) - 1,
    )
    return task.but(delegates=(*task.delegates[: place + 1], new, *task.delegates[place + 1 :]))


def answered(task: Task, event: e.Answered) -> Task:
    """The answer takes the place of the result of `delegate`, which no model has yet been sent."""
    place = _place(task, event.depth)
    ended = task.delegates[place]
    task = task.but(
        delegates=task.delegates[:place], turns=task.turns + ended.conversation.mid_turn
    )
    if event.message is None:
        return task
    asker = _conversation(task, place := _place(task, event.depth - 1))
    messages = list(asker.messages)
    messages[ended.position] = event.message
    told = asker.but(
        messages=tuple(messages),
        unmeasured=asker.unmeasured + event.size,
        watch=after_answer(asker.watch, event.result_print),
    )
    return _at(task, place, told)


def _place(task: Task, depth: int) -> int:
    """Where in the stack the agent at work at that depth is. The coder's place is -1."""
    return max((n for n, one in enumerate(task.delegates) if one.depth == depth), default=-1)


def _conversation(task: Task, place: int) -> Conversation:
    return task.coder if place < 0 else task.delegates[place].conversation


def _at(task: Task, place: int, conversation: Conversation) -> Task:
    if place < 0:
        return task.but(coder=conversation)
    delegates = list(task.delegates)
    delegates[place] = delegates[place].but(conversation=conversation)
    return task.but(delegates=tuple(delegates))
