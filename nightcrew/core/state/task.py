"""The state of one task. Each of its parts is changed by the module of that name in `core.fold`."""

from typing import Literal

from pydantic import Field

from nightcrew.core.limits.spend import Spend
from nightcrew.core.settings import TaskSettings
from nightcrew.core.state.agents import Agents, Conversation
from nightcrew.core.state.batches import Batch, BatchPlace
from nightcrew.core.state.events import Prepared, StepStarted
from nightcrew.core.state.evidence import (
    Conclusion,
    Followed,
    PullRequest,
    Question,
    Round,
    StackedBase,
    TesterWork,
    TestResult,
)
from nightcrew.core.state.following import Following
from nightcrew.core.values import BlobId, GitId, Role, Value

TaskStatus = Literal["queued", "working", "waiting", "done", "answered", "shelved", "skipped"]
Phase = Literal["setup", "coding", "testing", "reviewing", "delivering", "syncing"]
TESTER = "+tester"
"""Ends the id of a task's tester. No id that a person chooses can hold the `+`."""


class Files(Value):
    start: Prepared | None = None
    snapshot: GitId | None = None
    packs: tuple[BlobId, ...] = ()
    left_out: tuple[str, ...] = ()
    conflicts: tuple[str, ...] = ()


class Checks(Value):
    """The task's submissions, with their tests and reviews."""

    rounds: tuple[Round, ...] = ()
    test_runs: int = 0
    baseline: TestResult | None = None
    """The tests on the commit from which the task first started."""
    trials: dict[str, bool] = Field(default={})
    """Whether each of the harness's latest runs of the tests passed, by `TestResult.on`."""
    flaky: bool = False
    challenged: tuple[str, ...] = ()
    """The tampering for which the coder has been sent back."""
    turned_back: tuple[str, ...] = ()
    """Digests of the messages that the hook has refused since the last submission."""
    tester_work: TesterWork | None = None
    conclusion: Conclusion | None = None
    """Set if the latest thing that the coder handed in is a finding."""


class Approval(Value):
    patch_id: str
    seq: int


class Delivery(Value):
    approval: Approval | None = None
    excused: str | None = None
    """The patch id of a change whose tampering a person has accepted."""
    branch: str | None = None
    commit: GitId | None = None
    tip: GitId | None = None
    """Where the branch stood when the task last wrote or read it."""
    on_branch: str | None = None
    """The patch id of the change on the branch."""
    released: tuple[str, ...] = ()
    """The patch ids of the latest changes that have left for the repository."""
    partial: GitId | None = None
    """The commit that saved its unfinished work."""
    pull_request: PullRequest | None = None
    merged: GitId | None = None
    merged_files: tuple[str, ...] = ()
    batch: Batch | None = None
    """The batch that it leads."""
    batch_tests: tuple[TestResult, ...] = ()
    """Set once that has passed."""
    sent_in: BatchPlace | None = None
    """Set while it is not known whether its batch has landed."""
    merged_in: BatchPlace | None = None
    """Set if its latest merge was in a batch."""

    @property
    def tests_batch(self) -> bool:
        return bool(self.batch and not self.batch_tests)


class Steering(Value):
    messages: tuple[str, ...] = ()
    """All that people have said to the task, rejections included."""
    after: tuple[BlobId | None, ...] = ()
    """For each message, the coder's last reply, to which it may be the answer."""
    pending: bool = False
    """The latest message has yet to take the task back to the coder."""
    revising: bool = False
    """A person has asked for more, and the coder has not submitted it yet."""


class RetryState(Value):
    """How the current step has fared."""

    begun: bool = False
    failures: int = 0
    counted: int = 0
    lost: int = 0
    retry_at: float = 0


class Attempts(Value):
    current: StepStarted | None = None
    """The intent that has no outcome yet."""
    count: int = 0
    failed: int = 0
    sent: bool = False
    """Whether the current attempt's request has left for the model."""
    retry: RetryState = RetryState()


class LimitUsage(Value):
    """What a task has used of its limits since it started, or came back from the shelf."""

    seconds: float = 0
    retries: int = 0
    first_round: int = 0
    test_timeouts: int = 0
    rebases: int = 0
    conclusions: int = 0
    polish_warned_at: int = 0
    """The round at which the coder was told of a polish loop."""


class Task(Value):
    spec: TaskSettings
    writes_tests: bool = False
    """It is not the task of `spec`, but that one's tester."""

    # These belong to `core.fold.lifecycle`.
    phase: Phase = "setup"
    status: TaskStatus = "queued"
    reason: str | None = None
    """Why it waits or is on the shelf."""
    output: BlobId | None = None
    """What a command printed, where that is why it is on the shelf."""
    ending: str | None = None
    """Why it goes on the shelf as soon as this turn is over."""
    declined_at: float = 0
    """Set while its partial work is still to be saved."""
    request: str | None = None
    held: str | None = None
    held_until: float = 0
    dropped: str | None = None
    skipped_for: str | None = None

    files: Files = Files()
    agents: Agents = Agents()
    checks: Checks = Checks()
    delivery: Delivery = Delivery()
    following: Following = Following()
    steering: Steering = Steering()
    questions: tuple[Question, ...] = ()
    findings: dict[str, str] = Field(default={})
    """The findings of the tasks that it is after, as its coder was told them."""
    attempts: Attempts = Attempts()
    usage: LimitUsage = LimitUsage()
    spent: Spend = Spend()
    flags: tuple[str, ...] = ()

    @property
    def id(self) -> str:
        return self.spec.id + TESTER * self.writes_tests

    @property
    def active(self) -> bool:
        return self.status in ("queued", "working")

    @property
    def ended(self) -> bool:
        return self.status in ("done", "answered", "shelved", "skipped")

    @property
    def was_dropped(self) -> bool:
        """Skipped, and not because of a task that it is after, so it stays so until a retry."""
        return self.status == "skipped" and not self.skipped_for

    @property
    def at_rest(self) -> bool:
        """No call of its agent's still waits for a result."""
        return self.ended or not self.conversation.mid_turn

    @property
    def succeeded(self) -> bool:
        return self.status in ("done", "answered")

    @property
    def answer(self) -> str | None:
        """Its finding, once the reviewer has accepted that."""
        conclusion = self.checks.conclusion
        return conclusion.text if conclusion and self.status == "answered" else None

    @property
    def hosts(self) -> tuple[str, ...]:
        """Those that a person has opened for this task alone."""
        return tuple(host for asked in self.questions if asked.granted for host in asked.hosts)

    @property
    def role(self) -> Role:
        """Whose turn it is. A turn lasts until each of its calls has a result."""
        if self.writes_tests:
            return "tester"
        if self.agents.coder.mid_turn:
            return "coder"
        if self.agents.reviewer.mid_turn or self.phase == "reviewing":
            return "reviewer"
        return "subagent" if self.agents.delegates and self.phase == "coding" else "coder"

    @property
    def depth(self) -> int:
        return (
            self.agents.delegates[self.agents.delegate_at_work].depth
            if self.role == "subagent"
            else 0
        )

    @property
    def conversation(self) -> Conversation:
        return self.agents.conversation_of(self.role)

    @property
    def approved(self) -> bool:
        """Whether a person has approved the very change that it last submitted."""
        return bool(
            self.delivery.approval
            and self.delivery.approval.patch_id == self.checks.rounds[-1].change.patch_id
        )

    @property
    def accepted(self) -> bool:
        """Whether its latest work has passed the tests and the review, and is still wanted."""
        return self.status == "done" or (self.phase == "delivering" and not self.ended)

    @property
    def written(self) -> bool:
        """Whether that work is on its branch."""
        return self.status == "done" or (
            self.accepted and self.delivery.on_branch == self.checks.rounds[-1].change.patch_id
        )

    @property
    def mid_delivery(self) -> bool:
        """Whether a delivery has begun and has no outcome, and so may have happened."""
        begun = self.attempts.retry.begun and not self.delivery.tests_batch
        return self.active and self.phase == "delivering" and bool(begun or self.delivery.sent_in)

    @property
    def stacked_base(self) -> StackedBase | None:
        return self.files.start.footing if self.files.start else None

    @property
    def follows(self) -> dict[str, Followed]:
        """The work of other tasks that it stands on, as it found that."""
        return self.stacked_base.follows if self.stacked_base else {}

    @property
    def counted_rounds(self) -> tuple[Round, ...]:
        """Those that count against its limits."""
        return self.checks.rounds[self.usage.first_round :]
