"""GitHub and GitHub Enterprise Server, through the REST API."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

import httpx2
from pydantic import BaseModel, ValidationError

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import ForgeSettings
from nightcrew.forge.protocol import Comment, CommentKind, Issue, Project, Pull
from nightcrew.forge.rest import Dialect, RestClient

_VERDICTS: dict[str, CommentKind] = {"CHANGES_REQUESTED": "change_request", "APPROVED": "approval"}


class GitHub:
    def __init__(
        self, settings: ForgeSettings, variables: Mapping[str, str], max_wait: float
    ) -> None:
        self._api = RestClient(_DIALECT, settings, variables, max_wait)
        self._name, self._path = str(settings.repository), f"/repos/{settings.repository}"

    def project(self, name: str) -> Project:
        found = self._api.get(_Repository, f"/repos/{name}")
        return Project(found.full_name, found.archived)

    def issue(self, number: int) -> Issue:
        found = self._api.get(_Issue, f"{self._path}/issues/{number}")
        if found.pull_request is not None:
            raise BadInput(f"#{number} of {self._name} is a pull request, not an issue.")
        found.number = number  # An issue that was transferred has another.
        return found.as_issue()

    def labelled(self, labels: Sequence[str]) -> Iterator[Issue]:
        query = {"labels": ",".join(labels), "state": "open", "sort": "created", "direction": "asc"}
        found = self._api.each(_Issue, f"{self._path}/issues", **query)
        return (issue.as_issue() for issue in found if issue.pull_request is None)

    def issue_comments(self, number: int) -> Iterator[Comment]:
        posts = self._api.each(_Post, f"{self._path}/issues/{number}/comments")
        return (post.as_comment("comment") for post in posts)

    def pull(self, number: int) -> Pull:
        return self._api.get(_Pull, f"{self._path}/pulls/{number}").as_pull()

    def pulls_from(self, branch: str) -> list[Pull]:
        head = f"{self._owner}:{branch}"
        found = self._api.each(_Pull, f"{self._path}/pulls", head=head, state="all")
        return [pull.as_pull() for pull in found if pull.head.ref == branch]

    def pull_comments(self, number: int) -> Iterator[Comment]:
        unsent = set()
        for review in self._api.each(_Review, f"{self._path}/pulls/{number}/reviews"):
            if review.state == "PENDING":
                unsent.add(review.id)
            elif review.state != "DISMISSED":
                yield review.as_comment(_VERDICTS.get(review.state, "review"))
        on_lines = self._api.each(_LineComment, f"{self._path}/pulls/{number}/comments")
        for comment in sorted(on_lines, key=lambda c: (c.in_reply_to_id or c.id, c.id)):
            if comment.pull_request_review_id not in unsent:
                yield comment.as_comment("reply" if comment.in_reply_to_id else "line")
        for post in self._api.each(_Post, f"{self._path}/issues/{number}/comments"):
            if not (post.user and post.user.type == "Bot"):  # Coverage and preview reports.
                yield post.as_comment("comment")

    def open_draft(self, branch: str, base: str, title: str, body: str) -> Pull:
        fields = {"head": branch, "base": base, "title": title, "body": body, "draft": True}
        return self._api.write(_Pull, "POST", f"{self._path}/pulls", fields).as_pull()

    def reopen(self, number: int) -> Pull:
        return self._patch(number, state="open")

    def edit(self, number: int, body: str | None, base: str | None) -> None:
        self._patch(number, body=body, base=base)

    def close(self) -> None:
        self._api.close()

    def _patch(self, number: int, **fields: str | None) -> Pull:
        given = {name: value for name, value in fields.items() if value is not None}
        return self._api.write(_Pull, "PATCH", f"{self._path}/pulls/{number}", given).as_pull()

    @cached_property
    def _owner(self) -> str:
        """After a transfer, this is not the owner that the settings name."""
        return self.project(self._name).name.partition("/")[0]


# --- The parts of GitHub's JSON that are read


class _Repository(BaseModel):
    full_name: str
    archived: bool = False


class _User(BaseModel):
    login: str
    type: str = "User"


class _Post(BaseModel):
    html_url: str = ""
    body: str | None = None
    user: _User | None = None
    author_association: str = "NONE"
    path: str = ""
    original_line: int | None = None
    diff_hunk: str | None = None

    def as_comment(self, kind: CommentKind) -> Comment:
        role = self.author_association.lower()
        return Comment(
            kind=kind,
            login=self.user.login if self.user else None,
            role=role if role in ("owner", "member", "collaborator") else None,
            url=self.html_url,
            body=self.body or "",
            path=self.path,
            line=self.original_line,
            diff_hunk=self.diff_hunk or "",
        )


class _Review(_Post):
    id: int
    state: str


class _LineComment(_Post):
    id: int
    in_reply_to_id: int | None = None
    pull_request_review_id: int | None = None


class _Issue(_Post):
    number: int
    title: str
    state: str = "open"
    comments: int | None = None
    pull_request: object = None
    """GitHub lists pull requests among the issues, and marks them with this."""

    def as_issue(self) -> Issue:
        is_open, has_comments = self.state == "open", self.comments != 0
        return Issue(self.number, self.html_url, self.title, self.body or "", is_open, has_comments)


class _Branch(BaseModel):
    ref: str
    sha: str = ""


class _Pull(BaseModel):
    number: int
    html_url: str
    state: str
    body: str | None = None
    merged_at: str | None = None
    head: _Branch
    base: _Branch

    def as_pull(self) -> Pull:
        return Pull(
            number=self.number,
            url=self.html_url,
            body=self.body or "",
            base=self.base.ref,
            commit=self.head.sha,
            is_open=self.state == "open",
            merged=bool(self.merged_at),
        )


class _ErrorDetail(BaseModel):
    message: str = ""
    field: str = ""
    code: str = ""


class _Error(BaseModel):
    message: str
    errors: list[_ErrorDetail | str] = []


def _error_message(response: httpx2.Response) -> str:
    try:
        body = _Error.model_validate_json(response.content)
    except ValidationError:
        return response.reason_phrase
    details = (
        error if isinstance(error, str) else error.message or f"`{error.field}` is {error.code}"
        for error in body.errors
    )
    return ": ".join([body.message, *details]).rstrip(".")


_DIALECT = Dialect(
    headers={"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"},
    page_size={"per_page": "100"},
    rate_limit_headers=("x-ratelimit-remaining", "x-ratelimit-reset"),
    permissions_header="x-accepted-github-permissions",
    error_message=_error_message,
)
