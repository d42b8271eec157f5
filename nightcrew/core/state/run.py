"""What the events of a run add up to. `core.fold` is the only code that makes one from another."""

from typing import Literal

from pydantic import Field

from nightcrew.core.errors import Pruned
from nightcrew.core.limits.spend import Clock, Measure, Spend
from nightcrew.core.models.messages import BYTES_PER_TOKEN
from nightcrew.core.settings import Allowance, EffectSettings, Settings, TaskSettings
from nightcrew.core.state.events import (
    CommandIgnored,
    Prepared,
    RequestClosed,
    RequestOpened,
    RunForked,
    StepStarted,
)
from nightcrew.core.state.evidence import (
    Followed,
    PullRequest,
    RemoteCall,
    Round,
    StackedBase,
    TesterWork,
    TestResult,
    Toolkit,
)
from nightcrew.core.state.pins import Pins
from nightcrew.core.values import BlobId, GitId, Role, Value

RunStatus = Literal["running", "parked", "paused", "stopped", "finished"]
TaskStatus = Literal["queued", "working", "waiting", "done", "shelved", "skipped"]
Phase = Literal["setup", "coding", "testing", "reviewing", "delivering", "syncing"]
ToolApprovalStage = Literal["asking", "approved", "sent", "happened", "declined"]
TESTER = "+tester"
"""Ends the id of a task's tester. No id that a person chooses can hold the `+`."""


class Note(Value):
    """Something that the harness owes an agent at the next turn: a prompt and its subject."""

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
    failed_call: int | None = None
    """The first of them that failed."""
    cut_off: bool = False
    verdicts: int = 0
    """Calls of `verdict`, whether they stood or not."""
    watch: StallState = StallState()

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
    stage: ToolApprovalStage = "asking"
    reason: str = ""


class RetryState(Value):
    """How the current step has fared."""

    begun: bool = False
    failures: int = 0
    counted: int = 0
    lost: int = 0
    retry_at: float = 0


class LimitUsage(Value):
    """What a task has used of its limits since it started, or came back from the shelf."""

    seconds: float = 0
    retries: int = 0
    first_round: int = 0
    test_timeouts: int = 0
    rebases: int = 0
    polish_warned_at: int = 0
    """The round at which the coder was told of a polish loop."""


class Approval(Value):
    patch_id: str
    seq: int


class Task(Value):
    spec: TaskSettings
    writes_tests: bool = False
    """It is not the task of `spec`, but that one's tester."""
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
    """Or the tester's."""
    reviewer: Conversation = Conversation()
    delegates: tuple[Delegate, ...] = ()
    """A stack: the last goes first."""
    toolkits: dict[str, Toolkit] = Field(default={})
    leave: ToolApproval | None = None
    tester_work: TesterWork | None = None
    conversations: int = 0
    replies: dict[Role, int] = Field(default={})
    turns: int = 0
    turn_seconds: float = 0
    rounds: tuple[Round, ...] = ()
    test_runs: int = 0
    baseline: TestResult | None = None
    """The tests on the commit from which it first started."""
    trials: dict[str, bool] = Field(default={})
    """Whether each of the harness's latest runs of the tests passed, by `TestResult.on`."""
    flaky: bool = False
    ran_commands: bool = False
    challenged: tuple[str, ...] = ()
    """The tampering for which the coder has been sent back."""
    excused: str | None = None
    """The patch id of a change whose tampering a person has accepted."""
    branch: str | None = None
    commit: GitId | None = None
    pull_request: PullRequest | None = None

    steering: tuple[str, ...] = ()
    """All that people have said to it, rejections included."""
    steered_after: tuple[BlobId | None, ...] = ()
    """For each of those, the coder's last reply, to which it may be the answer."""
    steered: bool = False
    """The latest of that has yet to take it back to the coder."""
    revising: bool = False
    """A person has asked for more, and the coder has not submitted it yet."""
    dropped: str | None = None
    skipped_for: str | None = None
    approval: Approval | None = None
    tip: GitId | None = None
    """Where its branch stood when the task last wrote or read it."""
    on_branch: str | None = None
    """The patch id of the change on its branch."""
    released: tuple[str, ...] = ()
    """The patch ids of the latest changes that have left for the repository."""
    banked: GitId | None = None
    merged: GitId | None = None
    merged_files: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()

    attempt: StepStarted | None = None
    """The intent that has no outcome yet."""
    attempts: int = 0
    sent: bool = False
    tries: RetryState = RetryState()
    held: str | None = None
    shift: LimitUsage = LimitUsage()
    spent: Spend = Spend()
    failed_attempts: int = 0
    flags: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        return self.spec.id + TESTER * self.writes_tests

    @property
    def active(self) -> bool:
        return self.status in ("queued", "working")

    @property
    def ended(self) -> bool:
        return self.status in ("done", "shelved", "skipped")

    @property
    def role(self) -> Role:
        """Whose turn it is. A turn lasts until each of its calls has a result."""
        if self.writes_tests:
            return "tester"
        if self.coder.mid_turn:
            return "coder"
        if self.reviewer.mid_turn or self.phase == "reviewing":
            return "reviewer"
        return "subagent" if self.delegates and self.phase == "coding" else "coder"

    @property
    def delegate_at_work(self) -> int:
        """Its place in the stack. One that has just asked a question finishes its turn first."""
        busy = (n for n, one in enumerate(self.delegates) if one.conversation.mid_turn)
        return next(busy, len(self.delegates) - 1)

    @property
    def depth(self) -> int:
        return self.delegates[self.delegate_at_work].depth if self.role == "subagent" else 0

    @property
    def conversation(self) -> Conversation:
        return self.conversation_of(self.role)

    def conversation_of(self, role: Role) -> Conversation:
        if role == "subagent":
            return self.delegates[self.delegate_at_work].conversation
        return self.reviewer if role == "reviewer" else self.coder

    @property
    def approved(self) -> bool:
        """Whether a person has approved the very change that it last submitted."""
        return bool(self.approval and self.approval.patch_id == self.rounds[-1].change.patch_id)

    @property
    def accepted(self) -> bool:
        """Whether its latest work has passed the tests and the review, and is still wanted."""
        return self.status == "done" or (self.phase == "delivering" and not self.ended)

    @property
    def written(self) -> bool:
        """Whether that work is on its branch."""
        return self.status == "done" or (
            self.accepted and self.on_branch == self.rounds[-1].change.patch_id
        )

    @property
    def mid_delivery(self) -> bool:
        """Whether a delivery has begun and has no outcome, and so may have happened."""
        return self.active and self.phase == "delivering" and self.tries.begun

    @property
    def footing(self) -> StackedBase | None:
        return self.start.footing if self.start else None

    @property
    def follows(self) -> dict[str, Followed]:
        """The work of other tasks that it stands on, as it found that."""
        return self.footing.follows if self.footing else {}

    @property
    def fresh_usage(self) -> LimitUsage:
        """A submission that is still to be judged counts as its first round."""
        return LimitUsage(first_round=len(self.rounds) - (self.phase in ("testing", "reviewing")))

    @property
    def counted_rounds(self) -> tuple[Round, ...]:
        return self.rounds[self.shift.first_round :]


class Request(Value):
    opened: RequestOpened
    at: float
    closed: RequestClosed | None = None
    added: Allowance | None = None
    """The last top-up of its budget while it was open."""


class Effect(Value):
    spec: EffectSettings
    result: Literal["pending", "confirmed", "failed", "declined", "undone", "kept"] = "pending"
    """`kept` is confirmed, with an undo that was declined or that failed."""
    stage: Literal["idle", "asked", "approved", "running", "unknown", "in_doubt"] = "idle"
    """Of the command that comes next: `run` while it is pending, `undo` once it is confirmed."""
    generation: int = 0
    """Rises when it is undone, so that doing it again has a new key."""
    starts: int = 0
    started_at: float = 0
    detail: str = ""
    output: BlobId | None = None

    @property
    def undoing(self) -> bool:
        return self.result == "confirmed"

    @property
    def stands(self) -> bool:
        return self.result in ("confirmed", "kept")


class Notice(Value):
    about: Literal["request", "shelf", "end"]
    subject: str = ""


class Run(Value):
    id: str
    seq: int
    started: float
    updated: float
    pins: Pins
    tasks: dict[str, Task]
    """Their testers too. See `backlog`."""
    paused: str | None = None
    """Why it rests, whether paused or stopped."""
    stopped: bool = False
    curfew: float | None = None
    finished: bool = False
    fresh_start: int = 0
    """The last event by which a person set a task going. What failed before it may work now."""
    requests: dict[str, Request] = Field(default={})
    declined: tuple[str, ...] = ()
    """Subjects of budget requests that a person rejected, which are not asked again."""
    top_ups: dict[str, dict[Measure, float]] = Field(default={})
    total: Spend = Spend()
    """Its `time` adds up the tasks'; see `spent`."""
    clock: Clock = Clock()
    by_role: dict[Role, Spend] = Field(default={})
    landed: GitId | None = None
    """The base commit that holds every merged task."""
    effects: tuple[Effect, ...] = ()
    effects_on: GitId | None = None
    notices: tuple[Notice, ...] = ()
    """Notifications that are still to be sent."""
    keys: tuple[str, ...] = ()
    ignored: tuple[CommandIgnored, ...] = ()
    fork: RunForked | None = None
    schedule: str | None = None
    """Set if it is a night of one."""
    pruned: float | None = None
    """When its bodies were dropped."""

    @property
    def settings(self) -> Settings:
        return self.pins.settings

    @property
    def mid_step(self) -> bool:
        return any(task.attempt for task in self.tasks.values())

    @property
    def backlog(self) -> list[Task]:
        return [task for task in self.tasks.values() if not task.writes_tests]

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
            return "stopped" if self.stopped else "paused"
        working = any(task.active and not self.awaited(task) for task in self.tasks.values())
        idle = not self.effect_in_hand and not working
        return "parked" if idle and self.open_requests else "running"

    @property
    def over(self) -> bool:
        """Whether no task or effect is under way or waits for anyone."""
        settled = all(effect.stage == "idle" for effect in self.effects)
        return settled and all(task.ended for task in self.tasks.values())

    @property
    def prunable(self) -> bool:
        return self.finished and not self.notices and not self.pruned

    @property
    def expires(self) -> float | None:
        """When its own settings have it pruned."""
        kept = self.settings.retention.bodies
        return self.updated + kept if kept and self.prunable else None

    def check_unpruned(self, doing: str) -> None:
        if self.pruned:
            raise Pruned(
                f"Run {self.id} was pruned on {self.pins.day_of(self.pruned)}, so it cannot be "
                f"{doing}: its conversations and files are gone. Its status, report and audit "
                "remain, and so do the branches that it delivered."
            )

    @property
    def effect_in_hand(self) -> Effect | None:
        """The one that is approved and has no outcome yet."""
        return next((e for e in self.effects if e.stage in ("approved", "running")), None)

    def test_command(self, task: Task) -> str:
        return self.pins.in_workdir(task.spec.test or self.settings.test)

    def was_added(self, task: Task) -> bool:
        """After the run began, with `add`."""
        return all(spec.id != task.spec.id for spec in self.settings.tasks)

    def may_delegate(self, task: Task) -> bool:
        return task.depth < self.settings.limits.spawn_depth

    def tester_of(self, task: Task) -> Task | None:
        return self.tasks.get(task.id + TESTER)

    def spent_on(self, task: Task) -> Spend:
        """By the task and its tester together."""
        own = self.tasks[task.spec.id]
        return own.spent + tester.spent if (tester := self.tester_of(own)) else own.spent

    def followed(self, task: Task) -> list[Task]:
        return [self.tasks[id] for id in task.spec.after]

    def awaited(self, task: Task) -> list[Task]:
        """The tasks that it follows, or its tester, which must get further before it can."""
        if not task.active or task.attempt or task.conversation.mid_turn:
            return []
        if task.phase == "testing" and (tester := self.tester_of(task)):
            return [tester] if tester.skipped_for or not tester.ended else []
        if not (earlier := self.followed(task)):
            return []
        settings = self.settings
        if task.phase in ("setup", "syncing"):
            return [other for other in earlier if not other.accepted]
        if task.phase != "delivering":
            return []
        # A pull request may be asked for at once. A merge may not, since its card promises a diff.
        cleared = task.approved or not settings.gate.pull_requests
        if task.written and (settings.deliver == "merge" or cleared):
            return [other for other in earlier if other.status != "done"]
        return [other for other in earlier if not other.written]
