"""Gitea, and Forgejo, which has the same REST API."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import chain, islice
from urllib.parse import quote

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import ForgeSettings
from nightcrew.core.values import GitId
from nightcrew.forge.errors import ForgeError, Invalid
from nightcrew.forge.gitea import checks
from nightcrew.forge.gitea.api import DIALECT, each_unlinked
from nightcrew.forge.gitea.payloads import (
    Event,
    IssueJson,
    Post,
    PullJson,
    Ref,
    Repository,
    login_of,
)
from nightcrew.forge.gitea.reviews import Reviews
from nightcrew.forge.gitea.rights import may_push
from nightcrew.forge.protocol import Check, Comment, Issue, Labelling, Project, Pull, has_reply_mark
from nightcrew.forge.rest import RestClient

_DRAFT = "WIP: "
_RECENTLY_CLOSED = 200
_ACTIONS = -2  # The id of the account that workflows post as.


class Gitea:
    def __init__(
        self, settings: ForgeSettings, variables: Mapping[str, str], max_wait: float
    ) -> None:
        self._api = RestClient(DIALECT, settings, variables, max_wait)
        self._name, self._path = str(settings.repository), f"/repos/{settings.repository}"
        self._fork, self._api_url = settings.fork, settings.api_url

    def project(self, name: str) -> Project:
        found = self._api.get(Repository, f"/repos/{name}")
        parents = (found.parent.full_name,) if found.parent else ()
        return Project(found.full_name, found.archived, parents)

    def tip(self, branch: str) -> GitId | None:
        return self._ref(f"refs/heads/{branch}")

    def may_write(self, login: str) -> bool:
        return may_push(self._api, self.project(self._name).name, login)

    def issue(self, number: int) -> Issue:
        found = self._api.get(IssueJson, f"{self._path}/issues/{number}")
        if found.pull_request is not None:
            raise BadInput(f"#{number} of {self._name} is a pull request, not an issue.")
        return found.as_issue()

    def labelled(self, labels: Sequence[str]) -> Iterator[Issue]:
        # Gitea ignores a label that it does not know, and one that belongs to the organisation.
        query = {"labels": ",".join(x for x in labels if "," not in x), "type": "issues"}
        found = self._api.each(IssueJson, f"{self._path}/issues", state="open", **query)
        issues, wanted = {i.number: i.as_issue() for i in found}, set(map(str.lower, labels))
        for number in sorted(issues):
            if wanted <= set(map(str.lower, issues[number].labels)):
                yield issues[number]

    def labelling(self, number: int, label: str) -> Labelling | None:
        given = [
            event
            for event in each_unlinked(self._api, Event, f"{self._path}/issues/{number}/timeline")
            if (event.type, event.body) == ("label", "1")  # With no body, it was taken off.
            and event.label
            and event.label.name.lower() == label.lower()
        ]
        last = max(given, key=lambda event: event.id, default=None)
        return Labelling(login_of(last.user), last.created_at.timestamp()) if last else None

    def issue_comments(self, number: int) -> Iterator[Comment]:
        return (post.as_comment("comment", "comment") for post in self._posts(number))

    def pull(self, number: int) -> Pull:
        return self._as_pull(self._api.get(PullJson, f"{self._path}/pulls/{number}"))

    def pulls_from(self, branch: str) -> list[Pull]:
        """Gitea cannot list them by branch, so one that was closed long ago is not found."""
        source, path = self._source().id, f"{self._path}/pulls"
        closed = self._api.each(PullJson, path, state="closed", sort="recentupdate")
        every = chain(
            self._api.each(PullJson, path, state="open"), islice(closed, _RECENTLY_CLOSED)
        )
        ours = {p.number: p for p in every if (p.head.repo_id, p.head.label) == (source, branch)}
        return [self._as_pull(ours[number]) for number in sorted(ours, reverse=True)]

    def pull_comments(self, number: int) -> Iterator[Comment]:
        yield from Reviews(self._api, self._path, number).comments()
        for post in self._posts(number):
            if not (post.user and post.user.id == _ACTIONS) or has_reply_mark(post.body):
                yield post.as_comment("comment", "comment")

    def checks(self, commit: GitId, pull: int | None = None) -> list[Check]:
        return checks.checks(self._api, self._api_url, self._path, commit)

    def log_of(self, check: Check) -> str:
        return checks.log_of(self._api, self._path, check)

    def open_draft(self, branch: str, base: str, title: str, body: str) -> Pull:
        owner = self._source().full_name.partition("/")[0] if self._fork else None
        head = f"{owner}:{branch}" if owner else branch
        fields = {"head": head, "base": base, "title": _DRAFT + title, "body": body}
        return self._api.write(PullJson, "POST", f"{self._path}/pulls", fields).as_pull()

    def reopen(self, number: int) -> Pull:
        try:
            return self._patch(number, state="open")
        except ForgeError as error:
            if error.status != 412:  # It was merged.
                raise
            raise Invalid(str(error)) from None

    def edit(self, number: int, body: str | None, base: str | None) -> None:
        self._patch(number, body=body, base=base)

    def reply(self, number: int, thread: str, body: str) -> None:
        if not Reviews(self._api, self._path, number).reply(thread, body, self.pull(number).commit):
            self._api.write(Post, "POST", f"{self._path}/issues/{number}/comments", {"body": body})

    def close(self) -> None:
        self._api.close()

    def _posts(self, number: int) -> Iterator[Post]:
        return self._api.each(Post, f"{self._path}/issues/{number}/comments")

    def _patch(self, number: int, **fields: str | None) -> Pull:
        given = {name: value for name, value in fields.items() if value is not None}
        return self._api.write(PullJson, "PATCH", f"{self._path}/pulls/{number}", given).as_pull()

    def _source(self) -> Repository:
        return self._api.get(Repository, f"/repos/{self._fork or self._name}")

    def _as_pull(self, found: PullJson) -> Pull:
        """Gitea goes on showing the branch's tip as the head of a closed one."""
        pull = found.as_pull()
        last = None if pull.is_open else self._ref(f"refs/pull/{pull.number}/head")
        return replace(pull, commit=last or pull.commit)

    def _ref(self, name: str) -> GitId | None:
        """Gitea gives every ref that begins with the name, or else the one that has it."""
        shape: type[list[Ref] | Ref] = list[Ref] | Ref  # type: ignore[assignment]
        if (found := self._api.find(shape, f"{self._path}/git/{quote(name)}")) is None:
            self.project(self._name)  # Raises if it is the whole repository that is not found.
            return None
        refs = found if isinstance(found, list) else [found]
        return next((ref.object.sha for ref in refs if ref.ref == name), None)
