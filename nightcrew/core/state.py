"""What the events of a run add up to. `core.fold` is the only code that makes one from another."""

from typing import Literal

from pydantic import Field

from nightcrew.core.events import (
    Change,
    Prepared,
    RequestClosed,
    RequestOpened,
    StepStarted,
    TestResult,
    WordIgnored,
)
from nightcrew.core.messages import BYTES_PER_TOKEN
from nightcrew.core.pins import Pins
from nightcrew.core.settings import Settings, TaskSettings
from nightcrew.core.spend import Clock, Measure, Spend
from nightcrew.core.tools import Verdict
from nightcrew.core.values import BlobId, GitId, Role, Value

RunStatus = Literal["running", "parked", "paused", "finished"]
TaskStatus = Literal["queued", "working", "waiting", "done", "shelved"]
Phase = Literal["setup", "coding", "testing", "reviewing", "delivering"]


class Note(Value):
    """Something that the harness owes an agent at the next turn: a prompt and its subject."""

    prompt: str
    text: str = ""


class Watch(Value):
    """What the stall detectors need to know of an agent's latest turns."""

    recent: tuple[str, ...] = ()
    """A fingerprint of each latest call, together with its result and the files after it."""
    seen: tuple[str, ...] = ()
    """Fingerprints of the latest distinct results."""
    idle_turns: int = 0
    bad_calls: int = 0
    silent_turns: int = 0
    warned: tuple[str, ...] = ()
    heard: dict[str, int] = Field(default={})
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
    request: BlobId | None = None
    reply: BlobId | None = None
    calls: tuple[str, ...] = ()
    """The calls of the last reply."""
    answered: int = 0
    cut_off: bool = False
    watch: Watch = Watch()

    @property
    def mid_turn(self) -> bool:
        return self.answered < len(self.calls)

    @property
    def tokens(self) -> int:
        return self.measured + self.unmeasured // BYTES_PER_TOKEN


class Round(Value):
    """One submission and what came of it."""

    change: Change
    summary: str
    revised: int
    at: float
    tests: TestResult | None = None
    verdict: Verdict | None = None


class Tries(Value):
    """How the current step has fared."""

    begun: bool = False
    failures: int = 0
    counted: int = 0
    lost: int = 0
    retry_at: float = 0


class Shift(Value):
    """What a task has used of its limits since it started, or came back from the shelf."""

    seconds: float = 0
    retries: int = 0
    first_round: int = 0
    test_timeouts: int = 0
    polish_warned_at: int = 0
    """The round at which the coder was told of a polish loop."""


class Task(Value):
    spec: TaskSettings
    status: TaskStatus = "queued"
    phase: Phase = "setup"
    reason: str | None = None
    """Why it waits or is on the shelf."""
    output: BlobId | None = None
    """What a command printed, where that is why it is on the shelf."""
    ending: str | None = None
    """Why it goes on the shelf as soon as this turn is over."""
    declined_at: float = 0
    """Set while its work is still to be banked."""
    request: str | None = None

    start: Prepared | None = None
    snapshot: GitId | None = None
    packs: tuple[BlobId, ...] = ()
    left_out: tuple[str, ...] = ()

    coder: Conversation = Conversation()
    reviewer: Conversation = Conversation()
    conversations: int = 0
    replies: dict[Role, int] = Field(default={})
    turns: int = 0
    turn_seconds: float = 0
    rounds: tuple[Round, ...] = ()
    test_runs: int = 0
    branch: str | None = None
    commit: GitId | None = None

    attempt: StepStarted | None = None
    """The intent that has no outcome yet."""
    attempts: int = 0
    sent: bool = False
    tries: Tries = Tries()
    held: str | None = None
    shift: Shift = Shift()
    spent: Spend = Spend()
    failed_attempts: int = 0
    flags: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        return self.spec.id

    @property
    def active(self) -> bool:
        return self.status in ("queued", "working")

    @property
    def ended(self) -> bool:
        return self.status in ("done", "shelved")

    @property
    def role(self) -> Role:
        """Whose turn it is. A turn lasts until each of its calls has a result."""
        if self.coder.mid_turn:
            return "coder"
        return "reviewer" if self.reviewer.mid_turn or self.phase == "reviewing" else "coder"

    @property
    def conversation(self) -> Conversation:
        return self.conversation_of(self.role)

    def conversation_of(self, role: Role) -> Conversation:
        return self.coder if role == "coder" else self.reviewer

    @property
    def shift_rounds(self) -> tuple[Round, ...]:
        return self.rounds[self.shift.first_round :]


class Request(Value):
    opened: RequestOpened
    at: float
    closed: RequestClosed | None = None


class Run(Value):
    id: str
    seq: int
    started: float
    updated: float
    pins: Pins
    tasks: dict[str, Task]
    paused: str | None = None
    curfew: float | None = None
    finished: bool = False
    requests: dict[str, Request] = Field(default={})
    declined: tuple[str, ...] = ()
    """Subjects of budget requests that a person rejected, which are not asked again."""
    top_ups: dict[str, dict[Measure, float]] = Field(default={})
    total: Spend = Spend()
    """Its `time` adds up the tasks'; see `spent`."""
    clock: Clock = Clock()
    by_role: dict[Role, Spend] = Field(default={})
    keys: tuple[str, ...] = ()
    ignored: tuple[WordIgnored, ...] = ()

    @property
    def settings(self) -> Settings:
        return self.pins.settings

    @property
    def spent(self) -> Spend:
        return self.total.but(time=self.clock.seconds)

    @property
    def open_requests(self) -> list[RequestOpened]:
        return [request.opened for request in self.requests.values() if not request.closed]

    @property
    def status(self) -> RunStatus:
        if self.finished:
            return "finished"
        if self.paused:
            return "paused"
        idle = not any(task.active for task in self.tasks.values())
        return "parked" if idle and self.open_requests else "running"

    def test_command(self, task: Task) -> str:
        return task.spec.test or self.settings.test
