"""The agents at work on a task, and their conversations."""

from typing import Literal

from pydantic import Field

from nightcrew.core.models.messages import BYTES_PER_TOKEN
from nightcrew.core.state.evidence import RemoteCall, Toolkit
from nightcrew.core.values import BlobId, Role, Value

ToolApprovalStage = Literal["pending", "approved", "sent", "happened", "declined"]


class Note(Value):
    """Something to tell an agent at its next turn: the name of a prompt, and text for it."""

    prompt: str
    text: str = ""


class StallState(Value):
    """What the stall detectors need to know of an agent's latest turns."""

    recent: tuple[str, ...] = ()
    """A fingerprint of each latest call, together with its result and the files after it."""
    seen: tuple[str, ...] = ()
    """Fingerprints of the latest distinct results."""
    idle_turns: int = 0
    bad_calls: int = 0
    silent_turns: int = 0
    warned: tuple[str, ...] = ()
    replied_to: dict[str, int] = Field(default={})
    """For each warning that the agent has replied to, how far it had gone by then."""


class Conversation(Value):
    number: int = 0
    """Counts the task's conversations from 1; 0 until this one is opened."""
    messages: tuple[BlobId, ...] = ()
    notes: tuple[Note, ...] = ()
    measured: int = 0
    """Tokens in the conversation when the provider last counted."""
    unmeasured: int = 0
    """Bytes added since."""
    overflows: int = 0
    refused_by: tuple[int, ...] = ()
    """The models that would not go on with it: 0 for the role's own, and 1 for its fallback."""
    refused: bool = False
    """No model has replied since the last refusal."""
    request: BlobId | None = None
    reply: BlobId | None = None
    calls: tuple[str, ...] = ()
    """The calls of the last reply."""
    answered: int = 0
    failed_call: int | None = None
    """The first of them that failed."""
    cut_off: bool = False
    verdicts: int = 0
    """Calls of `verdict`, whether they stood or not."""
    guides: tuple[str, ...] = ()
    """The paths of the guides that its results have shown."""
    unread_guide: bool = False
    """One of them has come since the last reply."""
    stall: StallState = StallState()

    @property
    def mid_turn(self) -> bool:
        return self.answered < len(self.calls)

    @property
    def tokens(self) -> int:
        return self.measured + self.unmeasured // BYTES_PER_TOKEN


class Delegate(Value):
    """A sub-agent, and the call that waits for its answer."""

    question: str
    call: str
    depth: int
    position: int
    """Of that call's result, in the conversation of the agent that asked."""
    conversation: Conversation = Conversation()


class ToolApproval(Value):
    """Where a call that needs a person stands. See `core.tools.mcp`."""

    call: RemoteCall
    stage: ToolApprovalStage = "pending"
    reason: str = ""


class Agents(Value):
    coder: Conversation = Conversation()
    """In a tester's task, this is the tester's conversation."""
    reviewer: Conversation = Conversation()
    delegates: tuple[Delegate, ...] = ()
    """A stack: the last goes first."""
    conversations: int = 0
    replies: dict[Role, int] = Field(default={})
    turns: int = 0
    turn_seconds: float = 0
    slow_turns: bool = False
    slow_tests: bool = False
    """Whether either has been slow enough to put the provider's prompt cache at risk."""
    ran_commands: bool = False
    toolkits: dict[str, Toolkit] = Field(default={})
    tool_approval: ToolApproval | None = None

    @property
    def delegate_at_work(self) -> int:
        """Its place in the stack. One that has just asked a question finishes its turn first."""
        busy = (n for n, one in enumerate(self.delegates) if one.conversation.mid_turn)
        return next(busy, len(self.delegates) - 1)

    def conversation_of(self, role: Role) -> Conversation:
        if role == "subagent":
            return self.delegates[self.delegate_at_work].conversation
        return self.reviewer if role == "reviewer" else self.coder

    def with_conversation(self, role: Role, new: Conversation) -> "Agents":
        if role == "subagent":
            return self.with_delegate(self.delegate_at_work, new)
        return self.but(reviewer=new) if role == "reviewer" else self.but(coder=new)

    def with_delegate(self, place: int, conversation: Conversation) -> "Agents":
        delegates = list(self.delegates)
        delegates[place] = delegates[place].but(conversation=conversation)
        return self.but(delegates=tuple(delegates))

    def with_note(self, role: Role, prompt: str, text: str = "") -> "Agents":
        old = self.conversation_of(role)
        notes = (*old.notes, Note(prompt=prompt, text=text))
        return self.with_conversation(role, old.but(notes=notes))
