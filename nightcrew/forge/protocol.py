"""What nightcrew needs of a forge, in types that belong to no particular one."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from nightcrew.core.values import GitId

CommentKind = Literal["comment", "review", "approval", "change_request", "line", "reply"]


@dataclass(frozen=True)
class Project:
    name: str
    archived: bool


@dataclass(frozen=True)
class Issue:
    number: int
    url: str
    title: str
    body: str
    is_open: bool
    has_comments: bool


@dataclass(frozen=True)
class Comment:
    kind: CommentKind
    login: str | None
    """None if the account was deleted."""
    role: str | None
    """Such as `owner`. None unless the author is known to be a collaborator."""
    url: str
    body: str
    path: str = ""
    line: int | None = None
    """The line as it was numbered then. One that moved with each push would make it look new."""
    diff_hunk: str = ""


@dataclass(frozen=True)
class Pull:
    number: int
    url: str
    body: str
    base: str
    commit: GitId
    is_open: bool
    merged: bool


class Forge(Protocol):
    """The repository that the settings name. A failed request raises a `ForgeError`."""

    def project(self, name: str) -> Project:
        """After a rename or a transfer, the old name leads to a project with the new one."""

    def issue(self, number: int) -> Issue: ...

    def labelled(self, labels: Sequence[str]) -> Iterator[Issue]:
        """The open issues that have all these labels, oldest first."""

    def issue_comments(self, number: int) -> Iterator[Comment]: ...

    def pull(self, number: int) -> Pull: ...

    def pulls_from(self, branch: str) -> list[Pull]:
        """Open or not, newest first."""

    def pull_comments(self, number: int) -> Iterator[Comment]:
        """Reviews, then threads, then the conversation. Nothing unsent or dismissed."""

    def open_draft(self, branch: str, base: str, title: str, body: str) -> Pull:
        """Raises `Invalid` if one is already open for this branch and base."""

    def reopen(self, number: int) -> Pull: ...

    def edit(self, number: int, body: str | None, base: str | None) -> None:
        """What is None stays as it is."""

    def close(self) -> None:
        """Close the connection."""
