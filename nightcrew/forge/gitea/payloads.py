"""The parts of Gitea's JSON that are read, and how it says that a request failed."""

from datetime import datetime

import httpx2
from pydantic import BaseModel, ValidationError

from nightcrew.forge.protocol import Comment, CommentKind, Issue, Pull


class User(BaseModel):
    id: int
    login: str


def login_of(user: User | None) -> str | None:
    """A deleted account is shown as `Ghost`, and Actions as `gitea-actions`, with ids below 1."""
    return user.login if user and user.id > 0 else None


class Named(BaseModel):
    name: str


class Parent(BaseModel):
    full_name: str


class Repository(BaseModel):
    id: int
    full_name: str
    archived: bool = False
    private: bool = True
    parent: Parent | None = None


class Post(BaseModel):
    id: int
    html_url: str = ""
    body: str = ""
    user: User | None = None
    updated_at: datetime

    def as_comment(self, kind: CommentKind, series: str) -> Comment:
        id = f"{series}-{self.id}"
        return Comment(
            kind=kind,
            login=login_of(self.user),
            role=None,
            url=self.html_url,
            body=self.body,
            id=id,
            thread=id,
            edited=self.updated_at.timestamp(),
        )


class Review(Post):
    state: str
    dismissed: bool = False
    comments_count: int = 0
    commit_id: str = ""


class LineComment(Post):
    pull_request_review_id: int
    path: str
    position: int = 0
    original_position: int = 0
    """Set in place of `position` for a line that the change removes."""
    diff_hunk: str = ""
    resolver: User | None = None

    @property
    def place(self) -> tuple[str, int, int]:
        return self.path, self.position, self.original_position


class Event(BaseModel):
    id: int
    type: str
    body: str = ""
    user: User | None = None
    label: Named | None = None
    review_id: int = 0
    created_at: datetime


class IssueJson(Post):
    number: int
    title: str
    state: str
    comments: int = 0
    labels: list[Named] | None = None
    pull_request: object = None

    def as_issue(self) -> Issue:
        return Issue(
            number=self.number,
            url=self.html_url,
            title=self.title,
            body=self.body,
            is_open=self.state == "open",
            has_comments=self.comments != 0,
            author=login_of(self.user),
            labels=tuple(label.name for label in self.labels or ()),
            updated=self.updated_at.timestamp(),
        )


class Branch(BaseModel):
    label: str
    """Its name. `ref` becomes `refs/pull/N/head` once it is deleted."""
    sha: str = ""
    repo_id: int


class PullJson(BaseModel):
    number: int
    html_url: str
    state: str
    body: str = ""
    merged: bool = False
    merge_commit_sha: str | None = None
    head: Branch
    base: Branch

    def as_pull(self) -> Pull:
        return Pull(
            number=self.number,
            url=self.html_url,
            body=self.body,
            base=self.base.label,
            commit=self.head.sha,
            is_open=self.state == "open",
            merged=self.merged,
            merged_as=self.merge_commit_sha if self.merged else None,
        )


class Target(BaseModel):
    sha: str


class Ref(BaseModel):
    ref: str
    object: Target


class _Error(BaseModel):
    message: str


def error_message(response: httpx2.Response) -> str:
    try:
        message = _Error.model_validate_json(response.content).message
    except ValidationError:
        message = ""
    return message.rstrip(".") or response.reason_phrase
