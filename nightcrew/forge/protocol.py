"""What nightcrew needs of a forge, in types that belong to no particular one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from nightcrew.core.state.following import CheckState as CheckState
from nightcrew.core.values import GitId

CommentKind = Literal["comment", "review", "approval", "change_request", "line", "reply"]
REPLY_MARK = "<!-- nightcrew reply "
"""The last line of each of nightcrew's replies starts with this."""


def has_reply_mark(body: str) -> bool:
    """Anyone can type the mark, so it does not prove who wrote."""
    return body.rstrip().rpartition("\n")[2].startswith(REPLY_MARK)


@dataclass(frozen=True)
class Project:
    name: str
    archived: bool
    forked_from: tuple[str, ...] = ()
    """The projects to which it can send pull requests as their fork."""


@dataclass(frozen=True)
class Issue:
    number: int
    url: str
    title: str
    body: str
    is_open: bool
    has_comments: bool
    author: str | None = None
    labels: tuple[str, ...] = ()
    updated: float = 0
    """When anything about it last changed, as when a label was taken off and put back."""


@dataclass(frozen=True)
class Labelling:
    login: str | None
    at: float


@dataclass(frozen=True)
class Comment:
    kind: CommentKind
    login: str | None
    """None if the account was deleted."""
    role: str | None
    """Such as `owner`, for people to read. It proves no right: see `Forge.may_write`."""
    url: str
    body: str
    path: str = ""
    line: int | None = None
    """The line as it was numbered then. One that moved with each push would make it look new."""
    diff_hunk: str = ""
    id: str = ""
    """Distinct among all of a pull request's comments and reviews. An edit does not change it."""
    thread: str = ""
    """Shared by the comments of one thread. One that is in no thread has its own."""
    resolved: bool = False
    edited: float = 0
    """When it was written or last changed."""


@dataclass(frozen=True)
class Check:
    name: str
    state: CheckState
    url: str
    summary: str
    """What it says of itself, such as a status's description."""
    job: str | None = None
    """Set if the forge itself holds its log, or notes that stand for one."""


@dataclass(frozen=True)
class Pull:
    number: int
    url: str
    body: str
    base: str
    commit: GitId
    is_open: bool
    merged: bool
    merged_as: GitId | None = None
    """The commit that the merge made on the base, if it made one."""


class Forge(Protocol):
    """The repository that the settings name. A failed request raises a `ForgeError`."""

    def project(self, name: str) -> Project:
        """After a rename or a transfer, the old name leads to a project with the new one."""

    def tip(self, branch: str) -> GitId | None: ...

    def may_write(self, login: str) -> bool:
        """Whether that account may push to the repository now."""

    def issue(self, number: int) -> Issue: ...

    def labelled(self, labels: Sequence[str]) -> Iterator[Issue]:
        """The open issues that have all these labels, oldest first."""

    def labelling(self, number: int, label: str) -> Labelling | None:
        """The last time that the issue was given this label."""

    def issue_comments(self, number: int) -> Iterator[Comment]: ...

    def pull(self, number: int) -> Pull: ...

    def pulls_from(self, branch: str) -> list[Pull]:
        """Open or not, newest first."""

    def pull_comments(self, number: int) -> Iterator[Comment]:
        """Reviews, then threads, then the conversation. Nothing unsent or dismissed.

        Bots' posts in the conversation are left out, unless they have the `REPLY_MARK`.
        """

    def checks(self, commit: GitId, pull: int | None = None) -> list[Check]:
        """The latest of each name. `pull` is the pull request whose head this commit is."""

    def log_of(self, check: Check) -> str:
        """The end of its log, or nothing. No address that a check gives is ever fetched."""

    def open_draft(self, branch: str, base: str, title: str, body: str) -> Pull:
        """Raises `Invalid` if one is already open for this branch and base."""

    def reopen(self, number: int) -> Pull: ...

    def edit(self, number: int, body: str | None, base: str | None) -> None:
        """What is None stays as it is."""

    def reply(self, number: int, thread: str, body: str) -> None:
        """In that thread or, where it can have no replies, in the pull request's conversation."""

    def close(self) -> None:
        """Close the connection."""
