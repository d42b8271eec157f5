"""One repository on GitHub, and the little that nightcrew reads and writes there."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

from pydantic import BaseModel, BeforeValidator

from nightcrew.core.settings import GitHubSettings
from nightcrew.forge.rest import Client

AT_THE_KEYBOARD = 10.0
"""How many seconds a command waits out a rate limit before it gives up."""

Body = Annotated[str, BeforeValidator(lambda text: text or "")]


class User(BaseModel):
    login: str
    type: str = "User"


class About(BaseModel):
    full_name: str
    archived: bool = False


class Post(BaseModel):
    """What someone wrote: an issue, a comment or a review."""

    html_url: str = ""
    body: Body = ""
    user: User | None = None
    author_association: str = "NONE"

    @property
    def author(self) -> str:
        inside = self.author_association in ("OWNER", "MEMBER", "COLLABORATOR")
        standing = self.author_association.lower() if inside else "not a known collaborator"
        return f"{self.user.login if self.user else 'a deleted account'} ({standing})"


class Issue(Post):
    number: int
    title: str
    state: str = "open"
    comments: int | None = None
    pull_request: object = None
    """GitHub lists pull requests among the issues, and marks them so."""


class Review(Post):
    id: int
    state: str


class LineComment(Post):
    id: int
    path: str
    diff_hunk: Body = ""
    original_line: int | None = None
    in_reply_to_id: int | None = None
    pull_request_review_id: int | None = None


class Branch(BaseModel):
    ref: str
    sha: str = ""


class Pull(BaseModel):
    number: int
    html_url: str
    state: str
    body: Body = ""
    merged_at: str | None = None
    head: Branch
    base: Branch


@dataclass
class Project:
    client: Client
    name: str

    @cached_property
    def about(self) -> About:
        """After a rename or a transfer, `name` still leads here, but is no longer its name."""
        return self.client.get(About, f"/repos/{self.name}")

    def issue(self, number: int) -> Issue:
        return self.client.get(Issue, f"/repos/{self.name}/issues/{number}")

    def labelled(self, labels: Sequence[str]) -> Iterator[Issue]:
        """The open issues that have all these labels, oldest first."""
        query = {"labels": ",".join(labels), "state": "open", "sort": "created", "direction": "asc"}
        found = self.client.each(Issue, f"/repos/{self.name}/issues", **query)
        return (issue for issue in found if issue.pull_request is None)

    def comments(self, number: int) -> Iterator[Post]:
        return self.client.each(Post, f"/repos/{self.name}/issues/{number}/comments")

    def reviews(self, number: int) -> Iterator[Review]:
        return self.client.each(Review, f"/repos/{self.name}/pulls/{number}/reviews")

    def line_comments(self, number: int) -> Iterator[LineComment]:
        return self.client.each(LineComment, f"/repos/{self.name}/pulls/{number}/comments")

    def pull(self, number: int) -> Pull:
        return self.client.get(Pull, f"/repos/{self.name}/pulls/{number}")

    def pulls_from(self, branch: str) -> list[Pull]:
        """Open or not, newest first."""
        head = f"{self.about.full_name.partition('/')[0]}:{branch}"
        found = self.client.each(Pull, f"/repos/{self.name}/pulls", head=head, state="all")
        return [pull for pull in found if pull.head.ref == branch]

    def open_draft(self, branch: str, base: str, title: str, body: str) -> Pull:
        fields = {"head": branch, "base": base, "title": title, "body": body, "draft": True}
        return self.client.write(Pull, "POST", f"/repos/{self.name}/pulls", fields)

    def amend(self, number: int, **fields: str) -> Pull:
        return self.client.write(Pull, "PATCH", f"/repos/{self.name}/pulls/{number}", fields)


@contextmanager
def open_project(
    settings: GitHubSettings, variables: Mapping[str, str], patience: float = 0
) -> Iterator[Project]:
    assert settings.repository, "pinning fills it in"
    with closing(Client(settings, variables, patience)) as client:
        yield Project(client, settings.repository)
