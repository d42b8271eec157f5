"""GitHub and GitHub Enterprise Server, through the REST API."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar
from urllib.parse import quote

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import ForgeSettings
from nightcrew.core.values import GitId
from nightcrew.forge.errors import Denied, IgnoreStatus, if_forbidden
from nightcrew.forge.github import checks
from nightcrew.forge.github.payloads import (
    Event,
    IssueJson,
    LineComment,
    Permission,
    Post,
    PullJson,
    Ref,
    Repository,
    Review,
    error_message,
)
from nightcrew.forge.github.threads import resolved_threads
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
_VERDICTS: dict[str, CommentKind] = {"CHANGES_REQUESTED": "change_request", "APPROVED": "approval"}
_DIALECT = Dialect(
    headers={"Accept": "application/vnd.github+json", "X-GitHub-Api-Version": "2022-11-28"},
    page_size={"per_page": "100"},
    rate_limit_headers=("x-ratelimit-remaining", "x-ratelimit-reset"),
    permissions_header="x-accepted-github-permissions",
    error_message=error_message,
)


class GitHub:
    def __init__(
        self, settings: ForgeSettings, variables: Mapping[str, str], max_wait: float
    ) -> None:
        self._api = RestClient(_DIALECT, settings, variables, max_wait)
        self._name, self._path = str(settings.repository), f"/repos/{settings.repository}"
        self._fork = settings.fork

    def project(self, name: str) -> Project:
        found = self._api.get(Repository, f"/repos/{name}")
        above = tuple(other.full_name for other in (found.parent, found.source) if other)
        return Project(found.full_name, found.archived, above)

    def tip(self, branch: str) -> GitId | None:
        found = self._find(Ref, f"git/ref/heads/{quote(branch)}")
        return found.object.sha if found else None

    def may_write(self, login: str) -> bool:
        try:
            with if_forbidden("GitHub says who may write only to an account that may push there."):
                found = self._find(Permission, f"collaborators/{quote(login, safe='')}/permission")
        except Denied as error:
            if not (self._fork and error.status == 403):
                raise
            # Of those who may push to the base or to the branch, only the owners are then known.
            names = (self.project(name).name for name in (self._name, self._fork))
            return login.lower() in (name.partition("/")[0].lower() for name in names)
        return found is not None and found.permission in ("admin", "write")

    def issue(self, number: int) -> Issue:
        found = self._api.get(IssueJson, f"{self._path}/issues/{number}")
        if found.pull_request is not None:
            raise BadInput(f"#{number} of {self._name} is a pull request, not an issue.")
        return replace(found.as_issue(), number=number)  # One that was transferred has another.

    def labelled(self, labels: Sequence[str]) -> Iterator[Issue]:
        query = {"labels": ",".join(labels), "state": "open", "sort": "created", "direction": "asc"}
        found = self._api.each(IssueJson, f"{self._path}/issues", **query)
        return (issue.as_issue() for issue in found if issue.pull_request is None)

    def labelling(self, number: int, label: str) -> Labelling | None:
        given = [
            Labelling(event.actor.login if event.actor else None, event.created_at.timestamp())
            for event in self._api.each(Event, f"{self._path}/issues/{number}/events")
            if event.event == "labeled"
            and event.label
            and event.label.name.lower() == label.lower()
        ]
        return max(reversed(given), key=lambda labelling: labelling.at, default=None)

    def issue_comments(self, number: int) -> Iterator[Comment]:
        posts = self._api.each(Post, f"{self._path}/issues/{number}/comments")
        return (post.as_comment("comment", "comment") for post in posts)

    def pull(self, number: int) -> Pull:
        return self._api.get(PullJson, f"{self._path}/pulls/{number}").as_pull()

    def pulls_from(self, branch: str) -> list[Pull]:
        source = self._source()
        head = f"{source.partition('/')[0]}:{branch}"
        found = self._api.each(PullJson, f"{self._path}/pulls", head=head, state="all")
        return [
            pull.as_pull()
            for pull in found
            if pull.head.ref == branch and pull.head.repo and pull.head.repo.full_name == source
        ]

    def pull_comments(self, number: int) -> Iterator[Comment]:
        unsent = set()
        for review in self._api.each(Review, f"{self._path}/pulls/{number}/reviews"):
            if review.state == "PENDING":
                unsent.add(review.id)
            elif review.state != "DISMISSED":
                yield review.as_comment(_VERDICTS.get(review.state, "review"), "review")
        on_lines = list(self._api.each(LineComment, f"{self._path}/pulls/{number}/comments"))
        resolved = resolved_threads(self._api, self._name, number, on_lines)
        for line in sorted(on_lines, key=lambda c: (c.in_reply_to_id or c.id, c.id)):
            if line.pull_request_review_id not in unsent:
                top = line.in_reply_to_id
                comment = line.as_comment("reply" if top else "line", "line", top)
                yield replace(comment, resolved=(top or line.id) in resolved)
        for post in self._api.each(Post, f"{self._path}/issues/{number}/comments"):
            is_bot = post.user and post.user.type == "Bot"  # Coverage and preview reports.
            if not is_bot or has_reply_mark(post.body or ""):
                yield post.as_comment("comment", "comment")

    def checks(self, commit: GitId, pull: int | None = None) -> list[Check]:
        return checks.checks(self._api, self._path, commit)

    def log_of(self, check: Check) -> str:
        return checks.log_of(self._api, self._path, check)

    def open_draft(self, branch: str, base: str, title: str, body: str) -> Pull:
        fields = {"head": branch, "base": base, "title": title, "body": body, "draft": True}
        if self._fork:
            source = self._source()  # `head_repo` tells apart two that have the same owner.
            fields |= {"head": f"{source.partition('/')[0]}:{branch}", "head_repo": source}
        return self._api.write(PullJson, "POST", f"{self._path}/pulls", fields).as_pull()

    def reopen(self, number: int) -> Pull:
        return self._patch(number, state="open")

    def edit(self, number: int, body: str | None, base: str | None) -> None:
        self._patch(number, body=body, base=base)

    def reply(self, number: int, thread: str, body: str) -> None:
        series, _, top = thread.partition("-")
        if series == "line":
            path = f"{self._path}/pulls/{number}/comments/{int(top)}/replies"
            with IgnoreStatus(404, 422):  # The thread may have been deleted.
                self._api.write(Post, "POST", path, {"body": body})
                return
        self._api.write(Post, "POST", f"{self._path}/issues/{number}/comments", {"body": body})

    def close(self) -> None:
        self._api.close()

    def _patch(self, number: int, **fields: str | None) -> Pull:
        given = {name: value for name, value in fields.items() if value is not None}
        return self._api.write(PullJson, "PATCH", f"{self._path}/pulls/{number}", given).as_pull()

    def _source(self) -> str:
        """What holds the branches. After a transfer, that is not the name in the settings."""
        return self.project(self._fork or self._name).name

    def _find(self, shape: type[T], path: str) -> T | None:
        if (found := self._api.find(shape, f"{self._path}/{path}")) is None:
            self.project(self._name)  # Raises if it is the whole repository that is not found.
        return found
