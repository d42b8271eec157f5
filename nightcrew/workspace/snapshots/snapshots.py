"""Byte-exact snapshots of a folder in which an agent may have done anything.

A snapshot is a git tree, made with nightcrew's own git directory. `git add -A` is neither exact
nor safe, so the index is updated directly. Each guard below names the case that it is for.
"""

import os
import re
import stat
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from nightcrew.core.errors import Missing
from nightcrew.core.text import one_line
from nightcrew.core.values import GitId
from nightcrew.host.files import ignores_case, walk_opening
from nightcrew.workspace.files import Files
from nightcrew.workspace.git.command import Git, GitError, nul_joined, nul_split
from nightcrew.workspace.snapshots import selection
from nightcrew.workspace.snapshots.artefacts import Artefacts
from nightcrew.workspace.snapshots.selection import Moves, Selection

EXACT_BYTES = "* -text !eol !filter !ident !working-tree-encoding\n"
_PLACEHOLDER = ".nightcrew-placeholder"
_RULE_FILES = (".gitignore", ".gitattributes")
_SHORT_TIMEOUT = 5.0
"""How long git may take before it is suspected of waiting on a FIFO."""
_LONG_TIMEOUT = 20 * 60
_LISTED = 20
_WATCHED = 300
"""The latest files that an agent wrote by name. Their paths must fit on a command line."""
_MIND_CASE = (
    "Rename one of the two, or put NIGHTCREW_HOME on a case-sensitive volume. On macOS, Disk "
    "Utility adds one: choose the format APFS (Case-sensitive)."
)
_STAT_ENTRY = re.compile(r"(?s)([^\0]*)\0.*?mtime: (\d+).*?ino: (\d+).*?flags: \w+\n")


@dataclass
class Index:
    """What must be remembered between snapshots, beside git's own index."""

    origin: GitId
    """The files as `setup` left them."""
    tree: GitId
    missing: list[str] = field(default_factory=list)
    """Paths of the origin that are gone. They count again if they return, ignored or not."""
    fresh: dict[str, int] = field(default_factory=dict)
    """The exact ctime of files that changed in the second in which they were indexed."""
    forced: list[str] = field(default_factory=list)
    """Paths that have been in a snapshot although git ignores them."""
    of_tests: list[str] = field(default_factory=list)
    """Ignore rules for what the tests write."""
    written: list[str] = field(default_factory=list)
    """Files that an agent wrote by name. They are never dropped silently."""
    staged: list[str] = field(default_factory=list)
    """Files that the agent has added to its own git index, and that no snapshot has taken yet."""
    unstaged: list[str] = field(default_factory=list)
    """Files that the agent has removed from that index."""
    looked_at: int = 0
    """When the files were last looked at, in nanoseconds."""
    left_out: list[str] = field(default_factory=list)


class Snapshots:
    def __init__(self, git: Git, index: Index) -> None:
        self._git = git
        self._index = index
        self._timeout: float = _LONG_TIMEOUT
        self._files = Files(git.cwd)
        self._ignores_case = ignores_case(Path(str(git.git_dir), "HEAD"))
        self.artefacts = Artefacts(git, index.of_tests)
        self.named: set[str] = set()
        """Files that a command named and changed. A new one that git shows counts as written."""

    def note_written(self, paths: Iterable[str]) -> None:
        self._index.written = list(dict.fromkeys([*self._index.written, *paths]))[-_WATCHED:]

    def begin(self, tracked: Iterable[str], submodules: Iterable[str]) -> None:
        """Take the files that `setup` left as the origin."""
        Path(str(self._git.git_dir), "info/attributes").write_text(EXACT_BYTES)
        self.artefacts.begin()
        present = list(filter(self._files.is_file, tracked))
        if merged := self._misspelled(present):
            raise Missing(
                f"{one_line(merged[0], 200)} cannot be checked out under that name. The file "
                "system of NIGHTCREW_HOME ignores letter case, and takes it for another path.",
                _MIND_CASE,
            )
        self._add(present)
        if inside := tuple(f"{path}/" for path in submodules):
            # If these counted as artefacts, an edit to one would be dropped silently.
            found = [path for path in self._untracked(self._others()) if path.startswith(inside)]
            chosen = Selection(self._git, self.artefacts, Moves(self._git, (), ()))
            chosen.choose((), (), found)
            self._add(chosen.taken)
        self.artefacts.note_setup()
        self._index.origin = self._index.tree = self._git.line("write-tree")
        self._index.forced = self._ignored_in_index()
        self.adopt_copy()

    def take(self, rescan: bool = False) -> GitId:
        """With `rescan`, do not assume that git's index is as the last snapshot left it."""
        try:
            self._timeout = _SHORT_TIMEOUT
            return self._take(rescan)
        except GitError:
            self.repair()
            self._timeout = _LONG_TIMEOUT
            return self._take(rescan=True)

    def repair(self) -> None:
        """Fix what stops git: files that cannot be read, and a FIFO where it expects a file."""
        Path(str(self._git.git_dir), "index.lock").unlink(missing_ok=True)
        for entry in walk_opening(self._git.cwd):
            with suppress(OSError):
                path, mode = Path(entry), entry.stat(follow_symlinks=False).st_mode
                nested = ".git" in path.relative_to(self._git.cwd).parts
                if stat.S_ISREG(mode) and not mode & stat.S_IRUSR:
                    path.chmod(mode | stat.S_IRUSR)
                elif stat.S_ISFIFO(mode) and (path.name.lower() in _RULE_FILES or nested):
                    path.unlink()

    def restore(self, tree: GitId) -> bool:
        """Make the files those of `tree`, keeping ignored ones. False if that did not work."""
        index = self._index
        for round in range(4):  # Restoring a `.gitignore` can reveal untracked files.
            # An attempt that died during its snapshot left git's index ahead of `index.tree`.
            if self.take(rescan=round == 0) == tree:
                return True
            started = time.time()
            self._git("read-tree", "--reset", "-u", tree)
            written = self._git.changed(index.tree, tree, "AMT")
            for path in self._misspelled(written):  # Ignored files kept its folder's old name.
                self._files.respell(path)
            self._note_fresh([*index.fresh, *written], started)
            index.tree = tree
            index.missing = self._missing()
            self._note_forced(self._ignored_in_index())
        return False

    def adopt_copy(self) -> None:
        """Refresh the index after the workspace was copied, which changes each inode and ctime."""
        started = time.time()
        self._git.attempt("update-index", "-q", "--refresh")
        self._index.fresh, self._index.looked_at = {}, time.time_ns()
        self._note_fresh(nul_split(self._git("ls-files", "-z")), started)

    def _take(self, rescan: bool) -> GitId:
        index, started = self._index, time.time()
        with ThreadPoolExecutor(1) as beside:  # Each walks the whole tree.
            listing, touched = beside.submit(self._others), self._touched()
        if named := self.named - touched.keys():
            visible = ("--others", "--exclude-per-directory=.gitignore", "--", *named)
            self.note_written(self._list("ls-files", "-z", *visible))
        if large := [path for path in touched if self._is_large(path)]:
            # These will not be added, so one that was only touched must be told apart here.
            self._git.attempt("update-index", "-q", "--refresh", timeout=self._timeout)
            for path in set(large) - self._touched().keys():
                del touched[path]
        # Git compares whole seconds, so it misses `cp -p` of a same-sized file in that second.
        unseen = [
            path
            for path, ctime in index.fresh.items()
            if path not in touched and self._files.ctime(path) != ctime and not self._is_large(path)
        ]
        is_file = self._files.is_file
        gone = {p for p, change in touched.items() if change == "D" or not is_file(p)}
        if self._ignores_case and listing.result():  # After `mv a A`, git still finds `a`.
            gone.update(self._misspelled(self._list("ls-files", "-z")))
        identities = self._identities(gone)
        self._forget([*gone, *unseen])
        index.missing += unseen

        returned = self._present(index.missing)
        edited = {*touched.keys() - gone, *returned}
        new = self._untracked(self._others() if gone or unseen else listing.result())
        moves = Moves(self._git, {index.origin, index.tree}, {*index.missing, *gone, *large})
        moved, maybe_moved = self._moved_into_ignored(gone, identities, moves)
        wanted = {*self._still_staged(), *moved}
        self.note_written(maybe_moved)
        (chosen := Selection(self._git, self.artefacts, moves)).choose(edited, wanted, new)
        taken, left_out = chosen.taken, chosen.left_out
        if selection.UNREADABLE in left_out.values() and self._timeout != _LONG_TIMEOUT:
            raise GitError("a folder may be one that can only be listed")
        left_out |= dict.fromkeys(self._add(taken), "git refuses the name")
        self._note_fresh([*index.fresh, *taken], started)
        if wanted:
            self._note_forced(wanted.intersection(self._ignored_in_index()))
        if gone or unseen or taken or rescan:
            if any(path.rpartition("/")[2] == ".gitignore" for path in [*taken, *gone]):
                self._forget_newly_ignored()
            index.tree = self._write_tree()
        if gone or unseen or returned or rescan:
            index.missing = self._missing()
        index.left_out, index.looked_at = _named(self._dropped() | left_out), time.time_ns()
        return index.tree

    def _misspelled(self, paths: Sequence[str]) -> list[str]:
        return self._files.misspelled(paths) if self._ignores_case else []

    def _present(self, paths: Iterable[str]) -> list[str]:
        found = list(filter(self._files.is_file, paths))
        misspelled = set(self._misspelled(found))
        return [path for path in found if path not in misspelled]

    def _missing(self) -> list[str]:
        origin, tree = self._index.origin, self._index.tree
        return [] if tree == origin else self._git.changed(origin, tree, "D")

    def _still_staged(self) -> list[str]:
        index = self._index
        if index.staged:
            held = set(self._list("ls-files", "-z"))
            index.staged = self._present(p for p in index.staged if p not in held)
        return index.staged

    def _identities(self, paths: set[str]) -> dict[int, int]:
        """The inode and mtime that each had, which a rename keeps and a copy does not."""
        listing = os.fsdecode(self._git("ls-files", "-z", "--debug")) if paths else ""
        return {
            int(ino): int(at) for path, at, ino in _STAT_ENTRY.findall(listing) if path in paths
        }

    def _moved_into_ignored(
        self, gone: set[str], identities: dict[int, int], moves: Moves
    ) -> tuple[list[str], list[str]]:
        """Tracked files that have just moved to where git ignores them, and files that may have."""
        moved: list[str] = []
        maybe: list[str] = []
        names = {Path(path).name for path in gone.intersection(self._index.forced)}
        others = ("ls-files", "-z", "--others", f"--exclude-from={self.artefacts.rules}")
        for path in self._list(*others) if gone else ():
            if not (found := self._files.stat(path)):
                continue
            renamed = identities.get(found.st_ino % 2**32) == int(found.st_mtime)
            if renamed and moves.holds(path):
                moved.append(path)
            elif found.st_size and not self.artefacts.is_old(path):
                edited = Path(path).name in names and found.st_ctime_ns >= self._index.looked_at
                maybe += [path] if edited or moves.holds(path) else []
        return moved, maybe[:_LISTED]

    def _dropped(self) -> dict[str, str]:
        """The agent's own changes that the index does not hold, each with the reason."""
        index = self._index
        index.written = self._present(index.written)
        strays = index.written and self._list("ls-files", "-z", "--others", "--", *index.written)
        if untracked := set(self._present(index.unstaged)):
            # A file that was written anew is meant to stay, unless git ignores it.
            written = set(self._git.changed(index.origin, index.tree))
            untracked -= written.difference(self._ignored_in_index())
        return {
            **dict.fromkeys(strays, "ignored by git, or taken for the output of a command"),
            **dict.fromkeys(sorted(untracked), "no longer tracked, but still there"),
        }

    def _touched(self) -> dict[str, str]:
        status = self._list("diff-files", "-z", "--name-status", "--ignore-submodules")
        return dict(zip(status[1::2], status[0::2], strict=True))

    def _write_tree(self) -> GitId:
        return self._git("write-tree", timeout=self._timeout).decode().strip()

    def _update_index(self, *options: str, entries: Iterable[str]) -> None:
        self._git("update-index", "-z", *options, input=nul_joined(entries), timeout=self._timeout)

    def _list(self, *args: str) -> list[str]:
        done = self._git.attempt(*args, timeout=self._timeout)
        # For a folder that it cannot open, git only warns, and the content would go stale.
        if done.returncode or b"Permission denied" in done.stderr:
            raise GitError(done.stderr.decode(errors="replace"))
        return nul_split(done.stdout)

    def _others(self) -> list[str]:
        return self._list("ls-files", "-z", "--others", "--exclude-standard")

    def _untracked(self, found: list[str]) -> list[str]:
        """The new files that `_others` found, and those in nested repositories too.

        Git would index a nested repository as a link, miss its edits, and run its filters and
        fsmonitor. It takes one for a plain folder once the index has an entry inside it.
        """
        placeholders: list[str] = []
        while True:
            nested = [f"{path}{_PLACEHOLDER}" for path in found if path.endswith("/")]
            if set(nested) <= set(placeholders):
                self._forget(placeholders)
                return [path for path in found if not path.endswith("/")]
            empty = self._git.line("hash-object", "-w", "--stdin")
            self._update_index("--index-info", entries=(f"100644 {empty}\t{p}" for p in nested))
            placeholders += nested
            found = self._others()

    def _add(self, paths: Sequence[str]) -> list[str]:
        """Returns those whose names git refuses."""
        if not paths:
            return []
        add = ("update-index", "--add", "--replace", "-z", "--stdin")
        done = self._git.attempt(*add, input=nul_joined(paths), timeout=self._timeout)
        if done.returncode:
            raise GitError(done.stderr.decode(errors="replace"))
        return re.findall(r"Ignoring path (.*)", done.stderr.decode(errors="replace"))

    def _forget(self, paths: Sequence[str]) -> None:
        if paths:
            self._update_index("--force-remove", "--stdin", entries=paths)

    def _forget_newly_ignored(self) -> None:
        added = self._git.changed(self._index.origin, self._write_tree(), "A")
        ignored = set(self._ignored_in_index()).difference(self._index.forced)
        self._forget(sorted(ignored.intersection(added)))
        self._note_forced(ignored.difference(added))

    def _ignored_in_index(self) -> list[str]:
        return self._list("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")

    def _note_forced(self, paths: Iterable[str]) -> None:
        self._index.forced = sorted({*self._index.forced, *paths})

    def _note_fresh(self, paths: Iterable[str], since: float) -> None:
        threshold = int(since - 0.05) * 10**9  # File times come from a clock that lags a little.
        times = ((path, self._files.ctime(path)) for path in paths)
        self._index.fresh = {path: ctime for path, ctime in times if ctime >= threshold}

    def _is_large(self, path: str) -> bool:
        return self._files.size(path) > selection.MAX_FILE_BYTES


def _named(reasons: dict[str, str]) -> list[str]:
    named = [f"{one_line(path, 200)} ({why})" for path, why in list(reasons.items())[:_LISTED]]
    return named + [f"and {len(reasons) - _LISTED:,} more"] * (len(reasons) > _LISTED)
