"""The part of the fold that keeps the stack of sub-agents."""

from nightcrew.core.planning.stall_detectors import after_answer
from nightcrew.core.state import events as e
from nightcrew.core.state.agents import Agents, Conversation, Delegate


def delegated(agents: Agents, event: e.Delegated) -> Agents:
    """It goes under those that were asked before it, so that they are answered in order."""
    place, stack = _place(agents, event.depth - 1), agents.delegates
    new = Delegate(
        question=event.question,
        call=event.call,
        depth=event.depth,
        position=len(_conversation(agents, place).messages) - 1,
    )
    return agents.but(delegates=(*stack[: place + 1], new, *stack[place + 1 :]))


def answered(agents: Agents, event: e.Answered) -> Agents:
    """The answer takes the place of the result of `delegate`, which no model has yet been sent."""
    place = _place(agents, event.depth)
    ended = agents.delegates[place]
    agents = agents.but(
        delegates=agents.delegates[:place], turns=agents.turns + ended.conversation.mid_turn
    )
    if event.message is None:
        return agents
    asker = _conversation(agents, place := _place(agents, event.depth - 1))
    messages = list(asker.messages)
    messages[ended.position] = event.message
    told = asker.but(
        messages=tuple(messages),
        unmeasured=asker.unmeasured + event.size,
        stall=after_answer(asker.stall, event.result_print),
    )
    return agents.but(coder=told) if place < 0 else agents.with_delegate(place, told)


def _place(agents: Agents, depth: int) -> int:
    """Where in the stack the agent at work at that depth is. The coder's place is -1."""
    return max((n for n, one in enumerate(agents.delegates) if one.depth == depth), default=-1)


def _conversation(agents: Agents, place: int) -> Conversation:
    return agents.coder if place < 0 else agents.delegates[place].conversation
