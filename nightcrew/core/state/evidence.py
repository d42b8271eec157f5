"""What events and requests say about a change or a budget. Like `events`, a storage format."""

from typing import Literal

from nightcrew.core.limits.spend import Measure
from nightcrew.core.text import count, first_line
from nightcrew.core.tools.arguments import Verdict
from nightcrew.core.values import BlobId, GitId, Value

Scope = Literal["task", "coder", "reviewer", "tester", "subagent", "run", "day"]


class Change(Value):
    """A snapshot as it would be delivered."""

    snapshot: GitId
    tree: GitId
    pack: BlobId
    diff: BlobId
    patch_id: str
    """Stays the same through a rebase, and differs after any edit. An approval is bound to it."""
    files: tuple[str, ...]
    added: int
    removed: int
    redacted: BlobId | None = None
    """The diff as a model may see it, where it holds a secret."""
    widened: BlobId | None = None
    """That diff, with the whole function around each hunk."""

    @property
    def git_id(self) -> str:
        """Git's own patch id, which does not depend on line numbers."""
        return self.patch_id.partition("-")[0]

    @property
    def size(self) -> str:
        return f"{count(len(self.files), 'file')}, +{self.added} -{self.removed}"


class Cases(Value):
    """What a JUnit report says."""

    outcomes: BlobId
    """JSON: for each test's name, `passed`, `failed` or `skipped`."""
    passed: int
    failed: int
    skipped: int
    failing: tuple[str, ...] = ()
    """The first few that fail, and did not on the base commit."""
    known: tuple[str, ...] = ()
    """The first few that fail on the base commit too."""


class TestResult(Value):
    command: str
    outcome: Literal["passed", "failed", "timed_out"]
    ending: str
    output: BlobId
    cases: Cases | None = None
    code: int | None = None
    cut_short: bool = False
    """A failure kept a part of the command from running."""
    on: str = ""
    """A digest of the files, command and settings. Two results that share it should agree."""


class CheckResult(Value):
    """How one of the `check` commands ended, once the formatters had settled."""

    command: str
    outcome: Literal["passed", "failed", "known"]
    """`known` if it fails on the base commit too, and reports nothing that it does not there."""
    ending: str = ""
    output: BlobId | None = None
    new: tuple[str, ...] = ()
    """The first few lines that it does not report on the base commit, where it also fails."""


class Rewrite(Value):
    """A submission as the checks left it. It takes the place of what the coder handed in."""

    change: Change
    pack: BlobId
    """What its snapshot adds to the task's."""
    files: tuple[str, ...]


class HookResult(Value):
    """What the user's `commit-msg` hook made of a submission's message."""

    message: str = ""
    """The whole message, as the hook accepted and left it."""
    trouble: str = ""
    """Or else why it could not judge the message."""


class ChangedLines(Value):
    """Lines of an existing test, and what a change puts in their place."""

    place: str
    old: str
    new: str


class IntegrityReport(Value):
    """Whether a pass of the tests was honest."""

    test_files: tuple[str, ...] = ()
    """The files of the change that are tests, or that configure their runner."""
    tampering: tuple[str, ...] = ()
    """Each way in which it gets round the tests or checks that were there before it."""
    reason: str = ""
    """Why the coder says that those tests had to change. Empty if it did not declare it."""
    assertions: tuple[ChangedLines, ...] = ()
    base_tests: TestResult | None = None
    """The tests as they were, run against the change, if they did not pass."""
    without: Literal["fail", "pass", "unknown"] | None = None
    """How the change's tests fare against the base's code. None unless it has tests and code."""
    failures: BlobId | None = None
    """What they printed, if they failed there."""
    rewritten: tuple[str, ...] = ()
    """Files that it adds, and that running the tests writes."""
    unseen: tuple[str, ...] = ()
    """Its source files, if the tests pass even with all of them broken."""


class Followed(Value):
    """The work of an earlier task, as a task that is `after` it found it."""

    patch_id: str
    commit: GitId


class StackedBase(Value):
    """The base of a task that is `after` others: a commit of the user's, plus their work."""

    trusted: GitId
    """The commit on which `setup` may have the network."""
    pack: BlobId | None
    """The commits after that one."""
    follows: dict[str, Followed]


class TesterWork(Value):
    """The tester's tests, as it wrote them."""

    files: tuple[str, ...]
    tree: GitId
    """Of those files alone, so that they can be laid over any later base."""
    pack: BlobId
    summary: str
    findings: tuple[str, ...] = ()
    changed_tests: str = ""


class Toolkit(Value):
    """What an MCP server offered when it was asked."""

    tools: BlobId | None = None
    """JSON: a list of `RemoteTool`. None if the server was down."""
    trouble: str | None = None


class RemoteCall(Value):
    server: str
    tool: str
    arguments: BlobId


class PullRequest(Value):
    number: int
    url: str
    base: str
    commit: GitId | None = None
    """What was pushed for it."""


class Round(Value):
    """One submission and what came of it."""

    change: Change
    summary: str
    revised: int
    at: float
    changed_tests: str = ""
    notes: str = ""
    """For the maintainer. They stay out of the commit."""
    hook: HookResult | None = None
    revision: str = ""
    """The whole message of the commit that it adds to a branch which exists already."""
    checks: tuple[CheckResult, ...] = ()
    rewritten: tuple[str, ...] = ()
    """The files that the checks rewrote."""
    tests: TestResult | None = None
    """If a check failed, no test ran, and this is that failure."""
    scrutiny: IntegrityReport | None = None
    verdict: Verdict | None = None

    @property
    def subject(self) -> str:
        return first_line(self.summary)

    @property
    def guards(self) -> str:
        """What it could get round, for a sentence."""
        return "tests or checks" if self.checks else "tests"

    @property
    def failed_checks(self) -> tuple[CheckResult, ...]:
        return tuple(check for check in self.checks if check.outcome == "failed")

    @property
    def tampering(self) -> tuple[str, ...]:
        return self.scrutiny.tampering if self.scrutiny else ()

    @property
    def declared(self) -> str:
        """The coder's reason for changing existing tests, if it did change any."""
        return self.scrutiny.reason if self.scrutiny else ""


class Conclusion(Value):
    """What the coder hands in, in place of a change, when the brief asks for a finding."""

    text: str
    verdict: Verdict | None = None


class Question(Value):
    """What the coder asks of a person: a decision or, with `hosts`, a way to a registry."""

    text: str
    options: tuple[str, ...] = ()
    guess: str = ""
    """What it goes on with meanwhile. Without one, it waits."""
    hosts: tuple[str, ...] = ()
    answer: str | None = None
    """Empty if it was closed without one."""
    granted: bool = False
    """Whether the hosts are open."""


class Shortfall(Value):
    scope: Scope
    measure: Measure
    limit: float
    spent: float
    needed: float
