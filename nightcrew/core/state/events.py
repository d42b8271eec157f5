"""Every fact that the journal can hold.

This file is a storage format. A field at its default is not stored, so a default never changes.
A new field with a default is compatible. Any other change takes a new `v` for that kind, and an
entry in `UPGRADES` that turns the old version's fields into the new one's.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal, get_args

from pydantic import Field, JsonValue, ValidationError

from nightcrew.core.errors import UnreadableJournal
from nightcrew.core.limits.spend import Spend
from nightcrew.core.settings import Allowance, EffectSettings, TaskSettings
from nightcrew.core.state.batches import Batch, BatchPlace
from nightcrew.core.state.evidence import (
    Change,
    CheckResult,
    HookResult,
    IntegrityReport,
    PullRequest,
    Question,
    RemoteCall,
    Rewrite,
    Round,
    Shortfall,
    StackedBase,
    TesterWork,
    TestResult,
    Toolkit,
)
from nightcrew.core.state.following import Feedback, PullState
from nightcrew.core.state.pins import Pins
from nightcrew.core.tools.arguments import Verdict
from nightcrew.core.values import BlobId, GitId, Role, Value

StepKind = Literal[
    "prepare",
    "model",
    "compact",
    "tool",
    "test",
    "deliver",
    "bank",
    "sync",
    "merge",
    "propose",
    "join",
    "connect",
]
RequestKind = Literal[
    "budget",
    "provider",
    "merge",
    "pull-request",
    "paths",
    "tests",
    "effect",
    "undo",
    "in-doubt",
    "tool",
    "question",
    "host",
    "rounds",
]
Ending = Literal["complete", "cut_off", "refused"]
"""Only older journals hold `refused`. A refusal is recorded as a `Fault`."""
Amended = Literal["message", "brief", "result", "model"]
EffectOutcome = Literal["happened", "failed", "did_not_happen", "unknown", "not_started"]
Fault = Literal[
    "outage",  # The provider's infrastructure failed. The only kind that a breaker counts.
    "rate_limit",
    "usage_limit",  # A subscription is used up until its reset.
    "account",  # A bad key, spent credit or an unknown model: a person must act.
    "overflow",
    "refused",  # The model or its provider's filter would not answer.
    "permanent",  # The same attempt would fail in the same way.
    "error",  # The harness or its machine failed, or a reply outlasted its timeout.
    "lost",  # The worker died or froze.
    "cut",  # The attempt was told to stop.
]


class Fact(Value):
    kind: ClassVar[str]
    v: ClassVar[int] = 1


# --- The run


class RunStarted(Fact):
    kind = "run.started"
    pins: Pins


class RunScheduled(Fact):
    """This schedule started the run."""

    kind = "run.scheduled"
    schedule: str


class RunReconfigured(Fact):
    kind = "run.reconfigured"
    pins: Pins
    changes: tuple[str, ...]


class RunPaused(Fact):
    kind = "run.paused"
    reason: str


class RunStopped(Fact):
    kind = "run.stopped"
    reason: str


class RunResumed(Fact):
    kind = "run.resumed"


class RunFinished(Fact):
    kind = "run.finished"


class RunFollowing(Fact):
    """Every task has ended, and the run stays open for their pull requests."""

    kind = "run.following"


class TaskAdded(Fact):
    kind = "run.task_added"
    spec: TaskSettings


class RunPruned(Fact):
    """The run's blobs are gone, but for those that another run needs. Its events stay."""

    kind = "run.pruned"
    banked: dict[str, str] = Field(default={})
    """For each task whose work only the journal held, the branch that was written first."""


class Notified(Fact):
    kind = "run.notified"
    notices: int
    error: str | None = None


# --- People


class CommandRecorded(Fact):
    """A person's command was accepted. What it changed follows in the same transaction."""

    kind = "word.heard"
    name: str
    by: str | None
    via: str
    word: JsonValue
    keys: tuple[str, ...]


class CommandIgnored(Fact):
    kind = "word.ignored"
    name: str
    by: str | None
    via: str
    payload: str
    reason: str
    keys: tuple[str, ...]


class RequestOpened(Fact):
    kind = "request.opened"
    id: str
    about: RequestKind
    task: str | None
    subject: str
    """Tasks that need the same thing share one request."""
    summary: str
    shortfalls: tuple[Shortfall, ...] = ()
    round: Round | None = None
    """The change that is to be approved, with its tests and its review."""
    effect: EffectSettings | None = None
    commit: GitId | None = None
    """What the change is made on, or the effect is run on."""
    flags: tuple[str, ...] = ()
    call: RemoteCall | None = None
    question: Question | None = None
    feedback: tuple[Feedback, ...] = ()
    """What the change is a revision for, with the replies that an approval would post."""


class RequestClosed(Fact):
    kind = "request.closed"
    id: str
    answer: Literal["approved", "rejected", "answered", "withdrawn"]
    by: str | None = None
    reason: str = ""
    final: bool = False


class ToppedUp(Fact):
    kind = "budget.topped_up"
    account: str
    """See `core.limits.budgets.account`."""
    amount: Allowance


# --- A fork: `RunStarted`, what it inherits, what is amended, then `RunForked`


class Inherited(Fact):
    """An event of the task that was forked. It is wrapped, so that nothing counts it twice."""

    kind = "fork.inherited"
    task: str
    at: float
    of: str
    version: int
    body: JsonValue

    @classmethod
    def wrap(cls, event: "TaskEvent | Amendment | RunForked", at: float) -> "Inherited":
        body = json.loads(encode_event(event))
        return cls(task=event.task, at=at, of=event.kind, version=event.v, body=body)

    @property
    def event(self) -> "Event":
        return decode_event(self.of, self.version, json.dumps(self.body))


class MessageAmended(Fact):
    kind = "fork.message_amended"
    task: str
    role: Role
    position: int
    message: BlobId
    growth: int = 0
    """In bytes."""


class BriefAmended(Fact):
    """The coder is to be told of its new brief, where its conversation cannot be amended."""

    kind = "fork.brief_amended"
    task: str


class RunForked(Fact):
    kind = "run.forked"
    origin: str
    task: str
    turn: int
    amended: Amended | None = None
    detail: str = ""
    before: Spend = Spend()
    """What the origin had spent on the task by then. It is on the origin's bill alone."""


# --- An effect: its intent, then its outcome


class EffectsPlanned(Fact):
    kind = "effects.planned"
    commit: GitId
    effects: tuple[EffectSettings, ...]


class EffectStarted(Fact):
    kind = "effect.started"
    effect: str
    undo: bool = False
    key: str


class EffectEnded(Fact):
    kind = "effect.ended"
    effect: str
    undo: bool = False
    outcome: EffectOutcome
    detail: str
    output: BlobId | None = None


class EffectsRetried(Fact):
    kind = "effects.retried"


# --- A task


class TaskFact(Fact):
    task: str


class TaskHeld(TaskFact):
    """The task must wait. Recorded once for each new cause, not for each check."""

    kind = "task.held"
    cause: Literal["budget", "in_flight", "rate", "breaker", "night", "failure", "usage_limit"]
    detail: str
    until: float | None = None
    """When a usage limit resets."""


class TaskBlocked(TaskFact):
    kind = "task.blocked"
    request: str


class TaskWarned(TaskFact):
    kind = "task.warned"
    role: Role
    detector: str
    detail: str


class TaskFlagged(TaskFact):
    kind = "task.flagged"
    flag: str


class TaskDeclined(TaskFact):
    """A person would not pay for more. The partial work is saved, then the task is shelved."""

    kind = "task.declined"
    reason: str


class TaskShelved(TaskFact):
    kind = "task.shelved"
    reason: str
    output: BlobId | None = None


class TaskRetried(TaskFact):
    kind = "task.retried"


class Steered(TaskFact):
    kind = "task.steered"
    message: str
    rejection: bool = False


class TaskReopened(TaskFact):
    """A person's message takes the task back to the coder."""

    kind = "task.reopened"


class TaskDropped(TaskFact):
    kind = "task.dropped"
    reason: str


class TaskSkipped(TaskFact):
    kind = "task.skipped"
    reason: str
    follows: str | None = None
    """The task whose failure is the cause. If that one comes back, so does this."""


class LeftBehind(TaskFact):
    """A task that it follows has changed since, so it must be brought up to date."""

    kind = "task.left_behind"
    reason: str


class BatchSent(TaskFact):
    """A batch that holds its change is about to be pushed, and from here on may have landed."""

    kind = "batch.sent"
    place: BatchPlace


class Briefed(TaskFact):
    """The harness opened a conversation, or added its pending notes to one."""

    kind = "conversation.briefed"
    role: Role
    messages: tuple[BlobId, ...]
    size: int


class Submitted(TaskFact):
    kind = "change.submitted"
    change: Change
    summary: str
    revised: int
    """Lines changed since the submission before."""
    changed_tests: str = ""
    """Why existing tests had to change."""
    notes: str = ""
    hook: HookResult | None = None
    revision: str = ""


class Concluded(TaskFact):
    """The coder has handed in a finding."""

    kind = "finding.submitted"
    text: str


class FindingPassedOn(TaskFact):
    """A task that it is after has been answered, perhaps for a second time."""

    kind = "finding.passed_on"
    source: str
    text: str


class MessageRefused(TaskFact):
    """The user's `commit-msg` hook has turned a submission back."""

    kind = "change.message_refused"
    digest: str


class QuestionAsked(TaskFact):
    kind = "question.asked"
    question: Question


class QuestionAnswered(TaskFact):
    kind = "question.answered"
    number: int
    """Its place among the task's questions, from 0."""
    text: str
    granted: bool = False


class TestsTried(TaskFact):
    """The coder had the harness run the tests, before it submitted."""

    kind = "change.tried"
    on: str
    passed: bool


class GaveUp(TaskFact):
    kind = "change.given_up"
    reason: str


class Reviewed(TaskFact):
    kind = "change.reviewed"
    verdict: Verdict


class TesterCalled(TaskFact):
    """From here on the task has a second stream of work. See `core.planning.tester`."""

    kind = "tester.called"


class Delegated(TaskFact):
    """A sub-agent is to answer this before the next turn of the agent that asked."""

    kind = "subagent.asked"
    question: str
    call: str
    depth: int


class Answered(TaskFact):
    kind = "subagent.answered"
    depth: int
    message: BlobId | None = None
    """None if it was stopped without an answer."""
    size: int = 0
    result_print: str = ""
    reason: str = ""


# --- A task's pull request, while it is followed


class PullSeen(TaskFact):
    """A poll has found it changed."""

    kind = "pull.seen"
    pull: PullState


class FeedbackTaken(TaskFact):
    """A round begins."""

    kind = "pull.feedback_taken"
    feedback: tuple[Feedback, ...]


class ReplyDrafted(TaskFact):
    kind = "pull.reply_drafted"
    thread: int
    text: str


class ReplyPosted(TaskFact):
    kind = "pull.reply_posted"
    thread: int


class RoundsGranted(TaskFact):
    kind = "pull.rounds_granted"
    rounds: int


class PullMerged(TaskFact):
    """A person has merged it into the base. A revision that was under way is given up."""

    kind = "pull.merged"
    commit: GitId


class FollowingEnded(TaskFact):
    kind = "pull.following_ended"
    reason: str


# --- A step: its intent, then one outcome or failure for each attempt


class StepFact(TaskFact):
    step: str = ""
    attempt: int = 0
    """The fencing number. It rises through the whole task."""
    role: Role | None = None
    spend: Spend = Spend()


class StepStarted(StepFact):
    kind = "step.started"
    does: StepKind
    model: str | None = None
    fallback: bool = False
    reserved: Spend = Spend()
    long_cache: bool = False
    """The call asks for its prompt to be cached for an hour."""


class ModelSent(StepFact):
    kind = "model.sent"
    request: BlobId


class ToolSent(StepFact):
    """An approved call is about to leave for its MCP server."""

    kind = "tool.sent"


class StepFailed(StepFact):
    kind = "step.failed"
    fault: Fault
    error: str
    counted: bool = False
    """Whether it uses up one of the step's `retry.attempts`."""
    retry_at: float | None = None


class Prepared(StepFact):
    kind = "workspace.prepared"
    commit: GitId
    snapshot: GitId
    pack: BlobId | None
    guide: BlobId | None
    """The AGENTS.md or CLAUDE.md at the top of the repository."""
    listing: BlobId
    guides: BlobId | None = None
    """JSON: the text of the guides in its folders, by path."""
    footing: StackedBase | None = None
    baseline: TestResult | None = None
    """The tests on `commit`. After a rebase, they are run only if there is need."""
    litter: tuple[str, ...] = ()
    """The build artefacts that the tests leave behind, which snapshots leave out."""
    checks: tuple[CheckResult, ...] = ()
    """The checks that fail on `commit`. After a rebase, they too are run only if there is need."""
    subjects: tuple[str, ...] = ()
    """The subject lines of the repository's latest commits."""

    @property
    def user_commit(self) -> GitId:
        """The last commit up to `commit` that holds no agent's work."""
        return self.footing.trusted if self.footing else self.commit


class ModelReplied(StepFact):
    kind = "model.replied"
    message: BlobId
    calls: tuple[str, ...] = ()
    """A line about each tool call, for people."""
    ending: Ending = "complete"
    estimated: bool = False
    """The provider gave no token counts."""


class Compacted(StepFact):
    kind = "conversation.compacted"
    summary: BlobId
    messages: tuple[BlobId, ...]
    size: int
    estimated: bool = False
    diff: BlobId | None = None
    """The coder's work so far, which the new conversation shows."""


class ToolFinished(StepFact):
    kind = "tool.finished"
    tool: str
    message: BlobId
    size: int
    call_print: str
    result_print: str
    invalid: bool = False
    failed: bool = False
    """It ran, and did not do what was asked."""
    stopped: str = ""
    """The resource of which its command used too much."""
    snapshot: GitId | None = None
    """Set when the files changed."""
    pack: BlobId | None = None
    left_out: tuple[str, ...] | None = None
    """Set when the list of files that no snapshot can hold changed."""
    guides: tuple[str, ...] = ()
    """The paths of the guides that the result shows."""


class ToolAsked(StepFact):
    """The call needs a person's approval, and its step is taken again once they have answered."""

    kind = "tool.asked"
    call: RemoteCall


class Connected(StepFact):
    kind = "mcp.connected"
    toolkits: dict[str, Toolkit]


class Joined(StepFact):
    """The task's files now hold the tester's too."""

    kind = "tester.joined"
    work: TesterWork
    snapshot: GitId
    pack: BlobId
    conflicts: tuple[str, ...] = ()
    change: Change | None = None
    """Set if the change goes on to its tests without the coder."""


class Tested(StepFact):
    kind = "change.tested"
    result: TestResult
    flaky: bool = False
    """It passed within the very limit that it had overrun."""
    scrutiny: IntegrityReport | None = None
    checks: tuple[CheckResult, ...] = ()
    rewrite: Rewrite | None = None
    """Set if the checks rewrote the submission. The rest is then about the new change."""


class Delivered(StepFact):
    kind = "change.delivered"
    branch: str
    commit: GitId
    onward: bool = False
    """A merge or a pull request is still to come."""


class PullRequestOpened(StepFact):
    kind = "change.proposed"
    pull_request: PullRequest


class Outdated(StepFact):
    """The base or the task's branch has moved, so the change cannot go in as it is."""

    kind = "change.outdated"


class Rebased(StepFact):
    """The task's files now hold what has reached its base and its branch since it began."""

    kind = "workspace.synced"
    start: Prepared
    snapshot: GitId
    pack: BlobId | None
    tip: GitId | None
    tip_files: tuple[GitId, BlobId] | None = None
    """The tree of `tip` and its pack, since a person may rewrite the branch."""
    conflicts: tuple[str, ...] = ()
    change: Change | None = None
    """Set if the change goes on to its tests without the coder."""


class Batched(StepFact):
    """The task leads this batch. See `core.planning.batches`."""

    kind = "batch.made"
    batch: Batch


class BatchTested(StepFact):
    kind = "batch.tested"
    results: tuple[TestResult, ...]
    """One for each test command that ran."""
    checks: tuple[CheckResult, ...] = ()
    failure: str = ""
    """Empty if it passed."""


class Unbatched(StepFact):
    """Its batch will not land, and the task keeps its place in the queue."""

    kind = "batch.given_up"
    reason: str
    refused: bool = False
    """By a hook, or for uncommitted work. One of the changes may be the cause."""


class Merged(StepFact):
    kind = "change.merged"
    base: str
    commit: GitId
    batch: BatchPlace | None = None
    overtaken: bool = False
    """The run has merged more between this push and its record."""


class PartialWorkSaved(StepFact):
    kind = "change.banked"
    branch: str | None
    """None if there was nothing to save."""
    commit: GitId | None


Outcome = (
    Prepared
    | ModelReplied
    | Compacted
    | ToolFinished
    | Tested
    | Delivered
    | PartialWorkSaved
    | Outdated
    | Rebased
    | Batched
    | BatchTested
    | Unbatched
    | Merged
    | PullRequestOpened
    | ToolAsked
    | Connected
    | Joined
)
StepEvent = StepStarted | ModelSent | ToolSent | StepFailed | Outcome
PullEvent = (
    PullSeen
    | FeedbackTaken
    | ReplyDrafted
    | ReplyPosted
    | RoundsGranted
    | PullMerged
    | FollowingEnded
)
TaskEvent = (
    TaskHeld
    | TaskBlocked
    | TaskWarned
    | TaskFlagged
    | TaskDeclined
    | TaskShelved
    | TaskRetried
    | Steered
    | TaskReopened
    | TaskDropped
    | TaskSkipped
    | LeftBehind
    | BatchSent
    | TestsTried
    | Briefed
    | Submitted
    | Concluded
    | FindingPassedOn
    | MessageRefused
    | QuestionAsked
    | QuestionAnswered
    | GaveUp
    | Reviewed
    | TesterCalled
    | Delegated
    | Answered
    | PullEvent
    | StepEvent
)
EffectEvent = EffectsPlanned | EffectStarted | EffectEnded | EffectsRetried
RunEvent = (
    RunStarted
    | RunScheduled
    | RunReconfigured
    | RunPaused
    | RunStopped
    | RunResumed
    | TaskAdded
    | RunPruned
    | Notified
    | EffectEvent
    | RunFollowing
    | RunFinished
    | CommandRecorded
    | CommandIgnored
    | RequestOpened
    | RequestClosed
    | ToppedUp
)
Amendment = MessageAmended | BriefAmended
ForkEvent = Inherited | Amendment | RunForked
Event = RunEvent | TaskEvent | ForkEvent


@dataclass(frozen=True, slots=True)
class Record:
    """An event in its place in a run's journal."""

    run: str
    seq: int
    t: float
    event: Event

    @property
    def original(self) -> Event:
        """The event, or the one that it wraps if a fork inherited it."""
        return self.event.event if isinstance(self.event, Inherited) else self.event


Fields = dict[str, JsonValue]
KINDS: dict[str, type[Event]] = {event.kind: event for event in get_args(Event)}
UPGRADES: dict[tuple[str, int], Callable[[Fields], Fields]] = {}
"""For a kind and a version, how its fields become those of the next version."""


def encode_event(event: Event) -> str:
    # The defaults of settings may change between releases, so pins are stored in full.
    return event.model_dump_json(exclude_defaults=not hasattr(event, "pins"))


def check_known(kind: str, v: int) -> None:
    if kind not in KINDS or not (v == KINDS[kind].v or (kind, v) in UPGRADES):
        raise UnreadableJournal(
            f"The journal holds an event `{kind}` of version {v}, which this nightcrew does not "
            "know. A newer nightcrew wrote it: upgrade this one."
        )


def decode_event(kind: str, v: int, body: str) -> Event:
    check_known(kind, v)
    try:
        for older in range(v, KINDS[kind].v):
            body = json.dumps(UPGRADES[kind, older](json.loads(body)))
        return KINDS[kind].model_validate_json(body)
    except ValidationError as error:
        raise UnreadableJournal(
            f"The journal holds an event `{kind}` that this nightcrew cannot read. "
            f"It is damaged, or a newer nightcrew wrote it: {error}"
        ) from None
