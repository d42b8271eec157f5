"""Comparing changes that may start from different commits."""

from typing import NamedTuple

from nightcrew.core.values import GitId
from nightcrew.workspace.git.changes import ScratchRepo


class Patch(NamedTuple):
    base: GitId
    tree: GitId


class Comparison:
    """The scratch repository holds the base and the tree of every patch that is named."""

    def __init__(self, scratch: ScratchRepo) -> None:
        self._scratch = scratch
        self._commits: dict[tuple[GitId, tuple[GitId, ...]], GitId] = {}

    def conflicts(self, a: Patch, b: Patch) -> list[str]:
        """The files in which the two conflict with each other, whatever else their bases hold."""
        if a.base == b.base:
            return self._merge(a.base, a.tree, b.tree)[1]
        for stays, moves in ((a, b), (b, a)):
            moved, stuck = self._merge(moves.base, moves.tree, stays.base)
            if not stuck:
                return self._merge(stays.base, stays.tree, moved)[1]
        # Neither applies without what it was built on, so that counts as part of it.
        return self._scratch.merged(self._commit(a.tree, a.base), self._commit(b.tree, b.base))[1]

    def interdiff(self, old: Patch, new: Patch) -> tuple[bytes, list[str]]:
        """From `old`, moved to the base of `new`, to `new`. Also the files in which that move
        conflicts: there the diff takes out the markers, as `git show --remerge-diff` does."""
        git, before, conflicts = self._scratch.git, old.tree, list[str]()
        if old.base != new.base:
            sides = {"earlier-change": old.tree, "new-base": new.base}
            for name, side in sides.items():
                git("update-ref", f"refs/heads/{name}", self._child(old.base, side))
            before, conflicts = self._scratch.merged(*sides)
        return git("diff-tree", "-p", "-M", "--binary", before, new.tree), conflicts

    def _merge(self, ancestor: GitId, ours: GitId, theirs: GitId) -> tuple[GitId, list[str]]:
        return self._scratch.merged(self._child(ancestor, ours), self._child(ancestor, theirs))

    def _child(self, ancestor: GitId, side: GitId) -> GitId:
        return self._commit(side, self._commit(ancestor))

    def _commit(self, files: GitId, *parents: GitId) -> GitId:
        """Each is made once, so that a pair with one base costs one process."""
        if (key := (files, parents)) not in self._commits:
            self._commits[key] = self._scratch.commit(f"{files}^{{tree}}", parents, "", at=1)
        return self._commits[key]
