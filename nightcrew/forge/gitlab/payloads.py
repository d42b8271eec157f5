"""The parts of GitLab's JSON that are read."""

import re
from datetime import datetime

import httpx2
from pydantic import BaseModel, ValidationError

from nightcrew.forge.protocol import Comment, CommentKind, Issue, Pull

_DEVELOPER = 30


class Parent(BaseModel):
    path_with_namespace: str


class ProjectJson(BaseModel):
    id: int
    path_with_namespace: str
    web_url: str
    archived: bool = False
    forked_from_project: Parent | None = None


class Commit(BaseModel):
    id: str
    parent_ids: list[str] = []


class Branch(BaseModel):
    commit: Commit


class User(BaseModel):
    id: int
    username: str

    @property
    def is_bot(self) -> bool:
        """A note says no more of its author than the name, which GitLab gives to these."""
        return bool(re.match(r"(project|group)_\d+_bot|service_account_", self.username))


def login_of(user: User | None) -> str | None:
    """What a deleted account wrote passes to `ghost`."""
    return user.username if user and user.username != "ghost" else None


class Member(BaseModel):
    access_level: int
    state: str = "active"
    membership_state: str = "active"

    @property
    def may_write(self) -> bool:
        return self.access_level >= _DEVELOPER and self.state == self.membership_state == "active"


class IssueJson(BaseModel):
    iid: int
    web_url: str
    title: str
    description: str | None = None
    state: str
    user_notes_count: int | None = None
    author: User | None = None
    labels: list[str] = []
    updated_at: datetime | None = None

    def as_issue(self) -> Issue:
        return Issue(
            number=self.iid,
            url=self.web_url,
            title=self.title,
            body=self.description or "",
            is_open=self.state == "opened",
            has_comments=self.user_notes_count != 0,
            author=login_of(self.author),
            labels=tuple(self.labels),
            updated=self.updated_at.timestamp() if self.updated_at else 0,
        )


class Label(BaseModel):
    name: str


class LabelEvent(BaseModel):
    id: int
    action: str
    user: User | None = None
    label: Label | None = None
    created_at: datetime


class Position(BaseModel):
    new_path: str | None = None
    new_line: int | None = None
    old_line: int | None = None


class Note(BaseModel):
    id: int
    body: str | None = None
    author: User | None = None
    updated_at: datetime
    system: bool = False
    internal: bool = False
    resolved: bool | None = None
    position: Position | None = None

    @property
    def is_public_remark(self) -> bool:
        """What a model reads in an internal note, it may repeat in public."""
        return not (self.system or self.internal)

    def as_comment(self, kind: CommentKind, page: str, thread: str) -> Comment:
        place = self.position or Position()
        return Comment(
            kind=kind,
            login=login_of(self.author),
            role=None,
            url=f"{page}#note_{self.id}",
            body=self.body or "",
            path=place.new_path or "",
            line=place.new_line or place.old_line,
            id=f"note-{self.id}",
            thread=thread,
            resolved=bool(self.resolved),
            edited=self.updated_at.timestamp(),
        )


class Discussion(BaseModel):
    id: str
    notes: list[Note]


class Verdict(BaseModel):
    """An approval, or a reviewer's state. Its words are a note of their own."""

    user: User
    state: str = ""
    approved_at: datetime | None = None

    def as_comment(self, kind: CommentKind, page: str) -> Comment:
        id, at = f"{kind}-{self.user.id}", self.approved_at.timestamp() if self.approved_at else 0
        return Comment(kind, login_of(self.user), None, page, "", id=id, thread=id, edited=at)


class Approvals(BaseModel):
    approved_by: list[Verdict] = []


class Pipeline(BaseModel):
    id: int
    project_id: int
    sha: str
    ref: str
    status: str
    web_url: str
    yaml_errors: str | None = None
    """Absent from a list of pipelines."""


class MergeRequest(BaseModel):
    iid: int
    web_url: str
    description: str | None = None
    state: str
    source_project_id: int | None = None
    target_branch: str
    sha: str | None = None
    merge_commit_sha: str | None = None
    squash_commit_sha: str | None = None
    head_pipeline: Pipeline | None = None

    def as_pull(self) -> Pull:
        merged = self.state == "merged"
        return Pull(
            number=self.iid,
            url=self.web_url,
            body=self.description or "",
            base=self.target_branch,
            commit=self.sha or "",
            is_open=self.state in ("opened", "locked"),  # It is locked while it is being merged.
            merged=merged,
            merged_as=(self.merge_commit_sha or self.squash_commit_sha) if merged else None,
        )


class _Error(BaseModel):
    message: str | list[str] | dict[str, list[str]] = ""
    error: str = ""
    error_description: str = ""
    scope: str = ""


def error_message(response: httpx2.Response) -> str:
    try:
        body = _Error.model_validate_json(response.content)
    except ValidationError:
        return response.reason_phrase
    said = body.message or body.error_description or body.error or response.reason_phrase
    if isinstance(said, dict):
        said = [f"`{name}` {', '.join(faults)}" for name, faults in said.items()]
    scopes = f" (one of these scopes: {body.scope})" if body.scope else ""
    return (said if isinstance(said, str) else "; ".join(said)).rstrip(".") + scopes
