"""Finding a delivered change in the history of a branch.

A squash or a rebase makes a new commit, so ancestry is only the first of four ways to recognise it.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from nightcrew.core.state.evidence import Round
from nightcrew.core.values import GitId
from nightcrew.workspace.git.command import Git

_TRAILERS = re.compile(r"(?m)^\s*Nightcrew-Run: (.+)\n\s*Nightcrew-Task: (\S+)")
_PARTIAL = re.compile(r"(?m)^[\s*]*PARTIAL: ")
_REVERTS = re.compile(r"This reverts commit ([0-9a-f]{40,64})")
_COMMITS_TRIED = 30
_PATHS_NAMED = 500


@dataclass(frozen=True)
class Delivery:
    trailers: tuple[str, str]
    """The run and the task, as its commit's message names them."""
    commit: GitId
    start: GitId
    round: Round
    diff: Callable[[], bytes | None]


@dataclass(frozen=True)
class Arrival:
    commit: GitId
    how: str
    reverted_by: GitId | None = None


class History:
    """The commits that lead from `since` to `tip`. It overwrites the index of `git`."""

    def __init__(self, git: Git, tip: GitId, since: GitId) -> None:
        self._git, self._tip, self._since = git, tip, since
        self._signed: dict[tuple[str, str], tuple[GitId, int]] = {}
        self._reverts: dict[GitId, GitId] = {}
        parents: dict[GitId, list[GitId]] = {}
        log = git("log", "-z", "--format=%ct %H %P%n%B", "--ignore-missing", tip, f"^{since}", "--")
        for entry in reversed(log.decode(errors="replace").split("\0")[:-1]):
            head, _, message = entry.partition("\n")
            at, commit, *above = head.split()
            parents[commit] = above
            self._reverts |= dict.fromkeys(_REVERTS.findall(message), commit)
            if not _PARTIAL.search(message):
                self._signed |= dict.fromkeys(_TRAILERS.findall(message), (commit, int(at)))
        self._brought_by = _brought_by(tip, parents)

    def arrival(self, delivery: Delivery) -> Arrival | None:
        ways = {
            "merged": self._by_ancestry,
            "squashed or rebased, by its trailers": self._by_trailers,
            "squashed or rebased, by its patch": self._by_patch,
            "squashed or rebased, by its content": self._by_content,
        }
        for how, find in ways.items():
            if commit := find(delivery):
                merge = self._brought_by.get(commit, commit)
                undone = self._undone(commit) or self._undone(merge)
                again = undone and (diff := delivery.diff()) and self._holds(self._tip, diff)
                return Arrival(merge, how, None if again else undone)
        return None

    def has_work_of(self, run: str, task: str) -> bool:
        """By a commit's trailers, even if a person has changed its content."""
        return (run, task) in self._signed

    def _undone(self, commit: GitId) -> GitId | None:
        """The commit that reverts this one, unless that was reverted in turn."""
        chain = [commit]
        while chain[-1] in self._reverts:
            chain.append(self._reverts[chain[-1]])
        return None if len(chain) % 2 else chain[-1]

    def _by_ancestry(self, delivery: Delivery) -> GitId | None:
        held = delivery.commit in self._brought_by or delivery.commit == self._since
        return delivery.commit if held else None

    def _by_trailers(self, delivery: Delivery) -> GitId | None:
        commit, at = self._signed.get(delivery.trailers, (None, 0))
        return commit if at >= int(delivery.round.at) else None  # Else it is an earlier revision.

    def _by_patch(self, delivery: Delivery) -> GitId | None:
        if not (commits := self._touching(delivery)):
            return None
        diff = ("diff-tree", "--stdin", "-p", "-M", "--binary", "--", *_paths(delivery))
        patches = self._git(*diff, input="\n".join([*commits, ""]).encode())
        ids = self._git.attempt("patch-id", "--verbatim", input=patches).stdout.decode().split()
        wanted = delivery.round.change.git_id
        return dict(zip(ids[::2], ids[1::2], strict=True)).get(wanted)

    def _by_content(self, delivery: Delivery) -> GitId | None:
        """The first commit from which the change could be taken out again."""
        commits = self._touching(delivery, "--first-parent")
        diff = delivery.diff() if commits else None
        if not diff or self._holds(f"{commits[0]}^", diff):
            return None
        tried = dict.fromkeys([*commits[:_COMMITS_TRIED], commits[-1]])
        return next((commit for commit in tried if self._holds(commit, diff)), None)

    def _touching(self, delivery: Delivery, *options: str) -> list[GitId]:
        """The commits since its start that change its files, oldest first."""
        span = ("--ignore-missing", self._tip, f"^{self._since}", f"^{delivery.start}")
        listing = ("rev-list", "--reverse", *options, *span, "--", *_paths(delivery))
        return self._git.line(*listing).split()

    def _holds(self, commit: GitId, diff: bytes) -> bool:
        if self._git.ask("read-tree", commit) is None:
            return False
        undo = ("apply", "--cached", "--check", "--reverse", "-C1")
        return self._git.attempt(*undo, input=diff).returncode == 0


def _paths(delivery: Delivery) -> tuple[str, ...]:
    """Empty, which git reads as every path, if they might not fit on a command line."""
    files = delivery.round.change.files
    return files if len(files) <= _PATHS_NAMED else ()


def _brought_by(tip: GitId, parents: dict[GitId, list[GitId]]) -> dict[GitId, GitId]:
    """For each commit, the first-parent commit that brought it into the branch."""
    line = []
    while tip in parents:
        line.append(tip)
        tip = next(iter(parents[tip]), "")
    brought: dict[GitId, GitId] = {}
    for merge in reversed(line):
        waiting = [merge]
        while waiting:
            if (commit := waiting.pop()) in parents and commit not in brought:
                brought[commit] = merge
                waiting += parents[commit]
    return brought
