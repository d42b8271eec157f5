"""What people do on a forge, in the same words for each one that the tests run against."""

from dataclasses import dataclass
from typing import Protocol

from nightcrew.chaos.loopback import Answer

WRITER, STRANGER, OURS = "ada", "mallory", "nightcrew"
"""Accounts: one that may push, one that may only read and comment, and the token's own."""


@dataclass
class Call:
    method: str
    path: str
    query: dict
    body: dict
    authorization: str | None
    at: float


def error(status, message, **headers):
    return Answer(
        status, {"message": message}, {k.replace("_", "-"): v for k, v in headers.items()}
    )


@dataclass
class SeenPull:
    number: int
    title: str
    """Without the prefix that marks a draft."""
    body: str
    base: str
    draft: bool
    state: str
    """open, closed or merged"""


class ForgeServer(Protocol):
    """One repository. `pull` and `issue` are numbers, and a `state` is a `CheckState`."""

    kind: str
    name: str
    env: dict
    """The variable that holds the token of `OURS`."""
    calls: list[Call]
    """What nightcrew asked of the API. Nothing that the methods below do is among them."""
    broken: list[str]
    """The calls that went against the forge's docs."""

    def intercept(self, call, serve):
        """Assign to it, to give an `Answer` in the forge's place, before or after `serve()`."""

    def writes(self):
        """The calls that may change something."""

    def settings(self, **more):
        """The `[forge]` table that leads here."""

    def close(self): ...

    def host(self, repo):
        """Become the repository's `origin`, and take its `main`."""

    def git(self, *args):
        """Its output in the forge's own repository, or None if it fails."""

    def tip(self, branch): ...

    def push(self, branch, files, fork=None):
        """Commits `{name: text}` to a branch, which starts at `main` if new. Returns the commit."""

    def add_fork(self, owner=OURS):
        """Returns its name."""

    def open_from_fork(self, fork, branch):
        """Its owner opens a pull request to `main`. Returns the number."""

    def revoke_token(self): ...

    def restore_token(self): ...

    def add_issue(self, title, body=None, labels=(), by=WRITER):
        """Returns its number."""

    def label(self, issue, label, by=WRITER):
        """A stranger does it with a right that is short of writing, or is since lost."""

    def unlabel(self, issue, label): ...

    def comment_on_issue(self, issue, body, by=WRITER): ...

    def close_issue(self, issue): ...

    def pulls_of(self, branch):
        """A `SeenPull` for each, oldest first."""

    def comment(self, pull, body, by=WRITER):
        """In the conversation. Returns what `edit_comment` takes."""

    def edit_comment(self, comment, body): ...

    def review(self, pull, body, verdict="change_request", by=WRITER):
        """The other verdicts are `approval` and `review`."""

    def comment_on_line(self, pull, body, path, line, by=WRITER):
        """Starts a thread. Returns what `reply` and `resolve` take."""

    def reply(self, pull, thread, body, by=WRITER): ...

    def resolve(self, pull, thread): ...

    def replies(self, pull):
        """The body of each comment that `OURS` has made, oldest first."""

    def set_status(self, commit, name, state, description=""):
        """As a CI service outside the forge does. Not every forge can say `cancelled`."""

    def run_job(self, commit, name, state, log=""):
        """As the forge's own CI does. With the same name again, it is a retry."""

    def merge(self, pull, squash=False):
        """Returns the new tip of its base."""

    def close_pull(self, pull): ...
