"""The parts of GitHub's JSON that are read."""

from datetime import datetime

import httpx2
from pydantic import BaseModel, ValidationError

from nightcrew.forge.protocol import Comment, CommentKind, Issue, Pull


class Repository(BaseModel):
    full_name: str
    archived: bool = False
    parent: "Repository | None" = None
    source: "Repository | None" = None
    """The first of a line of forks."""


class User(BaseModel):
    login: str
    type: str = "User"


class Post(BaseModel):
    id: int = 0
    updated_at: datetime | None = None
    submitted_at: datetime | None = None
    html_url: str = ""
    body: str | None = None
    user: User | None = None
    author_association: str = "NONE"
    path: str = ""
    original_line: int | None = None
    diff_hunk: str | None = None

    def as_comment(self, kind: CommentKind, series: str, top: int | None = None) -> Comment:
        """Each `series` has ids of its own. `top` is the first comment of its thread."""
        role, edited = self.author_association.lower(), self.updated_at or self.submitted_at
        return Comment(
            kind=kind,
            login=self.user.login if self.user else None,
            role=role if role in ("owner", "member", "collaborator") else None,
            url=self.html_url,
            body=self.body or "",
            path=self.path,
            line=self.original_line,
            diff_hunk=self.diff_hunk or "",
            id=f"{series}-{self.id}",
            thread=f"{series}-{top or self.id}",
            edited=edited.timestamp() if edited else 0,
        )


class Review(Post):
    state: str


class LineComment(Post):
    in_reply_to_id: int | None = None
    pull_request_review_id: int | None = None


class Label(BaseModel):
    name: str


class Event(BaseModel):
    event: str
    actor: User | None = None
    label: Label | None = None
    created_at: datetime


class Permission(BaseModel):
    permission: str
    """The role `maintain` is given as `write`, `triage` as `read`, and a custom one as its base."""


class Target(BaseModel):
    sha: str


class Ref(BaseModel):
    object: Target


class IssueJson(Post):
    number: int
    title: str
    state: str = "open"
    comments: int | None = None
    labels: list[Label] = []
    pull_request: object = None
    """GitHub lists pull requests among the issues, and marks them with this."""

    def as_issue(self) -> Issue:
        return Issue(
            number=self.number,
            url=self.html_url,
            title=self.title,
            body=self.body or "",
            is_open=self.state == "open",
            has_comments=self.comments != 0,
            author=self.user.login if self.user else None,
            labels=tuple(label.name for label in self.labels),
            updated=self.updated_at.timestamp() if self.updated_at else 0,
        )


class Branch(BaseModel):
    ref: str
    sha: str = ""
    repo: Repository | None = None
    """None if it was a fork, and is deleted."""


class PullJson(BaseModel):
    number: int
    html_url: str
    state: str
    body: str | None = None
    merged_at: str | None = None
    merge_commit_sha: str | None = None
    """Until it is merged, this is a trial merge."""
    head: Branch
    base: Branch

    def as_pull(self) -> Pull:
        return Pull(
            number=self.number,
            url=self.html_url,
            body=self.body or "",
            base=self.base.ref,
            commit=self.head.sha,
            is_open=self.state == "open",
            merged=bool(self.merged_at),
            merged_as=self.merge_commit_sha if self.merged_at else None,
        )


class ErrorDetail(BaseModel):
    message: str = ""
    field: str = ""
    code: str = ""


class Error(BaseModel):
    message: str
    errors: list[ErrorDetail | str] = []


def error_message(response: httpx2.Response) -> str:
    try:
        body = Error.model_validate_json(response.content)
    except ValidationError:
        return response.reason_phrase
    details = (
        error if isinstance(error, str) else error.message or f"`{error.field}` is {error.code}"
        for error in body.errors
    )
    return ": ".join([body.message, *details]).rstrip(".")
