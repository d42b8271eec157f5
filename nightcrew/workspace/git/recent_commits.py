"""The latest commits of a history, which show how its messages are written."""

from typing import NamedTuple

from nightcrew.core.values import GitId
from nightcrew.workspace.git.command import Git

_READ, _SHOWN = 20, 5


class Logged(NamedTuple):
    tree: GitId
    is_merge: bool
    message: str


def recent_commits(git: Git, commit: GitId) -> list[Logged]:
    """`commit` itself comes first."""
    log = git("log", "-z", f"--max-count={_READ}", "--format=%T %P%n%B", commit, "--")
    entries = (entry.partition("\n") for entry in log.decode(errors="replace").split("\0")[:-1])
    return [Logged(ids.split()[0], len(ids.split()) > 2, text) for ids, _, text in entries]


def messages_of(log: list[Logged]) -> list[str]:
    """The first few that someone wrote. Git and forges word a merge's by themselves."""
    return [c.message for c in log if c.message.strip() and not c.is_merge][:_SHOWN]
