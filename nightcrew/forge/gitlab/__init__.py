"""GitLab, through the REST API. What nightcrew calls a pull request is a merge request there."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TypeVar
from urllib.parse import quote

from nightcrew.core.forge_escaping import defused_for_gitlab
from nightcrew.core.settings import ForgeSettings
from nightcrew.core.values import GitId
from nightcrew.forge.errors import IgnoreStatus, Invalid, if_forbidden
from nightcrew.forge.gitlab import checks
from nightcrew.forge.gitlab.payloads import (
    Approvals,
    Branch,
    Discussion,
    IssueJson,
    LabelEvent,
    Member,
    MergeRequest,
    Note,
    ProjectJson,
    User,
    Verdict,
    error_message,
    login_of,
)
from nightcrew.forge.protocol import (
    Check,
    Comment,
    CommentKind,
    Issue,
    Labelling,
    Project,
    Pull,
    has_reply_mark,
)
from nightcrew.forge.rest import Dialect, RestClient

T = TypeVar("T")
_DIALECT = Dialect(
    headers={"Accept": "application/json"},
    page_size={"per_page": "100"},
    rate_limit_headers=("ratelimit-remaining", "ratelimit-reset"),
    permissions_header=None,
    error_message=error_message,
)
_TO_WRITE = "That takes the scope `api`, and the role Developer where the branch is."


class GitLab:
    def __init__(
        self, settings: ForgeSettings, variables: Mapping[str, str], max_wait: float
    ) -> None:
        self._api = RestClient(_DIALECT, settings, variables, max_wait)
        self._name, self._fork = str(settings.repository), settings.fork

    def project(self, name: str) -> Project:
        found = self._look_up(name)
        parent = found.forked_from_project
        above = (parent.path_with_namespace,) if parent else ()
        return Project(found.path_with_namespace, found.archived, above)

    def tip(self, branch: str) -> GitId | None:
        found = self._api.find(Branch, f"{self._path}/repository/branches/{quote(branch, safe='')}")
        return found.commit.id if found else None

    def may_write(self, login: str) -> bool:
        members = f"{self._path}/members/all"
        user = next(self._api.each(User, "/users", username=login), None)
        if user is None or user.username.lower() != login.lower():
            return False
        member = self._api.find(Member, f"{members}/{user.id}")
        return member is not None and member.may_write

    def issue(self, number: int) -> Issue:
        return self._api.get(IssueJson, f"{self._path}/issues/{number}").as_issue()

    def labelled(self, labels: Sequence[str]) -> Iterator[Issue]:
        query = {"labels": ",".join(labels), "state": "opened", "order_by": "created_at"}
        found = self._api.each(IssueJson, f"{self._path}/issues", sort="asc", **query)
        # To the filter, `None` and `Any` are not the names of labels.
        return (issue.as_issue() for issue in found if set(labels) <= set(issue.labels))

    def labelling(self, number: int, label: str) -> Labelling | None:
        events = self._api.each(LabelEvent, f"{self._path}/issues/{number}/resource_label_events")
        given = [e for e in events if e.action == "add" and e.label and e.label.name == label]
        last = max(given, key=lambda event: event.id, default=None)
        return Labelling(login_of(last.user), last.created_at.timestamp()) if last else None

    def issue_comments(self, number: int) -> Iterator[Comment]:
        page = f"{self._project.web_url}/-/issues/{number}"
        for note in self._api.each(Note, f"{self._path}/issues/{number}/notes", sort="asc"):
            if note.is_public_remark:
                yield note.as_comment("comment", page, f"note-{note.id}")

    def pull(self, number: int) -> Pull:
        return self._api.get(MergeRequest, self._request(number)).as_pull()

    def pulls_from(self, branch: str) -> list[Pull]:
        source, path = self._source().id, f"{self._path}/merge_requests"
        found = self._api.each(MergeRequest, path, source_branch=branch, state="all", scope="all")
        return [request.as_pull() for request in found if request.source_project_id == source]

    def pull_comments(self, number: int) -> Iterator[Comment]:
        path, page = self._request(number), f"{self._project.web_url}/-/merge_requests/{number}"
        for reviewer in self._api.each(Verdict, f"{path}/reviewers"):
            if reviewer.state == "requested_changes":
                yield reviewer.as_comment("change_request", page)
        for approval in self._api.get(Approvals, f"{path}/approvals").approved_by:
            yield approval.as_comment("approval", page)
        discussions = self._api.each(Discussion, f"{path}/discussions")
        comments = [comment for found in discussions for comment in _comments(found, page)]
        yield from sorted(comments, key=lambda comment: comment.kind == "comment")

    def checks(self, commit: GitId, pull: int | None = None) -> list[Check]:
        request = self._api.get(MergeRequest, self._request(pull)) if pull else None
        with if_forbidden("Reading pipelines takes the role Reporter."):
            return checks.checks(self._api, self._project.id, commit, request)

    def log_of(self, check: Check) -> str:
        return checks.log_of(self._api, check)

    def open_draft(self, branch: str, base: str, title: str, body: str) -> Pull:
        fields = {
            "source_branch": branch,
            "target_branch": base,
            "target_project_id": self._project.id,
            "title": f"Draft: {defused_for_gitlab(title)}",
            "description": defused_for_gitlab(body),
        }
        path = f"/projects/{self._source().id}/merge_requests"
        return self._write(MergeRequest, "POST", path, fields).as_pull()

    def reopen(self, number: int) -> Pull:
        fields = {"state_event": "reopen"}
        pull = self._write(MergeRequest, "PUT", self._request(number), fields).as_pull()
        if not pull.is_open:
            raise Invalid(f"GitLab did not reopen {pull.url}.")
        return pull

    def edit(self, number: int, body: str | None, base: str | None) -> None:
        fields = {"description": body and defused_for_gitlab(body), "target_branch": base}
        if given := {name: value for name, value in fields.items() if value is not None}:
            self._write(MergeRequest, "PUT", self._request(number), given)

    def reply(self, number: int, thread: str, body: str) -> None:
        path, fields = self._request(number), {"body": defused_for_gitlab(body)}
        series, _, id = thread.partition("-")
        if series == "discussion":
            with IgnoreStatus(400, 404):  # It takes no replies, or has been deleted.
                self._write(Note, "POST", f"{path}/discussions/{quote(id, safe='')}/notes", fields)
                return
        self._write(Note, "POST", f"{path}/notes", fields)

    def close(self) -> None:
        self._api.close()

    def _write(self, shape: type[T], method: str, path: str, fields: Mapping[str, object]) -> T:
        with if_forbidden(_TO_WRITE):
            return self._api.write(shape, method, path, fields)

    def _look_up(self, name: str) -> ProjectJson:
        return self._api.get(ProjectJson, f"/projects/{quote(name, safe='')}")

    def _source(self) -> ProjectJson:
        return self._look_up(self._fork) if self._fork else self._project

    @cached_property
    def _project(self) -> ProjectJson:
        return self._look_up(self._name)

    @property
    def _path(self) -> str:
        """By its id, since GitLab refuses a write to the old name of a project that has moved."""
        return f"/projects/{self._project.id}"

    def _request(self, number: int) -> str:
        return f"{self._path}/merge_requests/{number}"


def _comments(discussion: Discussion, page: str) -> Iterator[Comment]:
    for index, note in enumerate(discussion.notes):
        kind: CommentKind = (
            "comment" if not discussion.notes[0].position else "reply" if index else "line"
        )
        is_report = kind == "comment" and note.author and note.author.is_bot
        if note.is_public_remark and (not is_report or has_reply_mark(note.body or "")):
            yield note.as_comment(kind, page, f"discussion-{discussion.id}")
