"""What is known of a task's pull request while it is followed, and what came of its feedback."""

from typing import Literal

from pydantic import Field

from nightcrew.core.state.evidence import Round
from nightcrew.core.values import GitId, Value, digest

CheckState = Literal["pending", "passed", "failed", "cancelled"]
"""One that was skipped, is neutral or is allowed to fail has passed."""


class ForgeCheck(Value):
    name: str
    state: CheckState
    url: str = ""
    on_base: CheckState | None = None
    """Asked only of one that has failed."""

    @property
    def is_own_failure(self) -> bool:
        return self.state == "failed" and self.on_base != "failed"


class Remark(Value):
    """A comment or a review, in short."""

    id: str
    login: str
    url: str
    excerpt: str


class PullState(Value):
    """A pull request as a poll found it. Nothing in it changes unless something has happened."""

    state: Literal["open", "merged", "closed"] = "open"
    closing: bool = False
    """One poll has found it closed. People close and reopen one to run its checks again."""
    head: GitId
    base: str
    merged_as: GitId | None = None
    passed: int = 0
    checks: tuple[ForgeCheck, ...] = ()
    """Those that have not passed."""
    approved_by: tuple[str, ...] = ()
    changes_asked_by: tuple[str, ...] = ()
    commented_by: tuple[str, ...] = ()
    remarks: tuple[Remark, ...] = ()
    """Those of people with write access that the coder has not been given."""
    ignored: tuple[Remark, ...] = ()
    """The latest of those by anyone else."""
    access: dict[str, bool] = Field(default={})
    """By each comment's id, whether its author had write access when it was first seen."""
    conflicts: tuple[str, ...] = ()
    repeats: tuple[str, ...] = ()
    """The tasks below it that were squashed into the base, and so show in its diff."""

    def key(self, *about: str) -> str:
        """Names something that is wrong with this very commit."""
        return digest(self.head, *about)


class Feedback(Value):
    """One reason for a revision: a failed check, a thread's new comments, or the base."""

    about: Literal["check", "thread", "base"]
    keys: tuple[str, ...]
    """What has one of these is not acted on again."""
    title: str
    text: str = ""
    thread: str = ""
    url: str = ""
    reply: str = ""
    """The coder's."""
    pushed: GitId | None = None
    """The commit at which the revision ended."""
    changed: bool = False
    """Whether the revision changed the pull request's diff."""
    replied: bool = False


class Following(Value):
    since: float = 0
    """When the pull request was opened or last revised. Zero if there is none."""
    ended: str | None = None
    """Why it is no longer followed."""
    seen: PullState | None = None
    changed_at: float = 0
    news_at: float = 0
    """When something to act on last appeared."""
    rounds: int = 0
    granted: int = 0
    """Rounds that people have allowed beyond `follow.rounds`."""
    feedback: tuple[Feedback, ...] = ()
    published: Round | None = None
    submissions: int = 0
    """How many the task had made when it published that one."""
    by_hand: bool = False
    """A person has asked for more since, so the work goes on whatever becomes of the request."""
    gave_up: str = ""

    @property
    def active(self) -> bool:
        return bool(self.since and not self.ended)

    @property
    def is_closed(self) -> bool:
        return self.seen is not None and self.seen.state != "open"

    @property
    def handled(self) -> set[str]:
        return {key for item in self.feedback for key in item.keys}

    @property
    def in_hand(self) -> list[Feedback]:
        return [item for item in self.feedback if not item.pushed]

    @property
    def threads(self) -> list[Feedback]:
        """The coder knows each by its place here, from 1."""
        return [item for item in self.feedback if item.about == "thread"]
