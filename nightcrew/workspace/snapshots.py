"""Byte-exact snapshots of a folder that an agent has had its way with.

A snapshot is a git tree, made with the harness's own git directory. `git add -A` is neither exact
nor safe, so the index is driven by hand. Each guard below names the case that it is for.
"""

import os
import re
import stat
import time
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate
from pathlib import Path

from nightcrew.core.text import one_line
from nightcrew.core.values import GitId
from nightcrew.host.files import walk_opening
from nightcrew.workspace.git import Git, GitError, nul_joined, nul_split
from nightcrew.workspace.litter import exclusions, is_compiled

MAX_FILE_BYTES = 20 * 2**20
MAX_STEP_BYTES = 200 * 2**20
MAX_STEP_FILES = 20_000
EXACT_BYTES = "* -text !eol !filter !ident !working-tree-encoding\n"
_PLACEHOLDER = ".nightcrew-placeholder"
_RULE_FILES = (".gitignore", ".gitattributes")
_PATIENCE = 5.0
"""How long git may take before it is suspected of waiting on a FIFO."""
_LAST_PATIENCE = 20 * 60
_LISTED = 20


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
    left_out: list[str] = field(default_factory=list)


class Snapshots:
    def __init__(self, git: Git, index: Index) -> None:
        self._git = git
        self._index = index
        self._timeout: float = _LAST_PATIENCE
        self._made = Path(str(git.git_dir), "info/made")

    def begin(self, tracked: Iterable[str], submodules: Sequence[str]) -> bytes:
        """Take the files that `setup` left as the origin. Returns rules to ignore what it made."""
        info, git = self._made.parent, self._git
        (info / "attributes").write_text(EXACT_BYTES)
        (info / "exclude").write_bytes(exclusions([]))
        self._add([path for path in tracked if self._is_file(path)])
        if inside := tuple(f"{path}/" for path in submodules):
            # Were these ignored with the rest, an edit to one would be dropped in silence.
            found = [path for path in self._untracked(self._others()) if path.startswith(inside)]
            self._add(self._within_limits(found, ())[0])
        made = git("ls-files", "-z", "--others", "--directory", "--no-empty-directory")
        self._made.write_bytes(made)
        (info / "exclude").write_bytes(rules := exclusions(nul_split(made)))
        self._index.origin = self._index.tree = git.line("write-tree")
        self.adopt_copy()
        return rules

    def litter(self) -> list[str]:
        """The files and whole folders that are new since the last snapshot, and not ignored."""
        self.mend()
        new = ("--others", "--exclude-standard", "--directory", "--no-empty-directory")
        return self._list("ls-files", "-z", *new)

    def leave_out(self, paths: Sequence[str], rules: Sequence[str]) -> None:
        """Ignore these too, from now on."""
        made = nul_split(self._made.read_bytes())
        self._made.with_name("exclude").write_bytes(exclusions([*made, *paths], rules))

    def take(self, rescan: bool = False) -> GitId:
        """With `rescan`, do not assume that git's index is as the last snapshot left it."""
        try:
            self._timeout = _PATIENCE
            return self._take(rescan)
        except GitError:
            self.mend()
            self._timeout = _LAST_PATIENCE
            return self._take(rescan=True)

    def mend(self) -> None:
        """Undo what stops git: things that cannot be read, and a FIFO where it expects a file."""
        Path(str(self._git.git_dir), "index.lock").unlink(missing_ok=True)
        for entry in walk_opening(self._git.cwd):
            with suppress(OSError):
                path, mode = Path(entry), entry.stat(follow_symlinks=False).st_mode
                nested = ".git" in path.relative_to(self._git.cwd).parts
                if stat.S_ISREG(mode) and not mode & stat.S_IRUSR:
                    path.chmod(mode | stat.S_IRUSR)
                elif stat.S_ISFIFO(mode) and (path.name in _RULE_FILES or nested):
                    path.unlink()

    def restore(self, tree: GitId) -> bool:
        """Make the files those of `tree`, keeping ignored ones. False if that did not work."""
        index = self._index
        for round in range(4):  # Restoring a `.gitignore` can bring strays to light.
            # An attempt that died during its snapshot left git's index ahead of `index.tree`.
            if self.take(rescan=round == 0) == tree:
                return True
            started = time.time()
            self._git("read-tree", "--reset", "-u", tree)
            self._note_fresh([*index.fresh, *self._git.changed(index.tree, tree, "AMT")], started)
            index.tree = tree
            index.missing = self._git.changed(index.origin, tree, "D")
        return False

    def adopt_copy(self) -> None:
        """Take in that the files were copied, so that each has a new inode and ctime."""
        started = time.time()
        self._git.attempt("update-index", "-q", "--refresh")
        self._index.fresh = {}
        self._note_fresh(nul_split(self._git("ls-files", "-z")), started)

    def _take(self, rescan: bool) -> GitId:
        index, started = self._index, time.time()
        with ThreadPoolExecutor(1) as beside:  # Each walks the whole tree.
            listing, touched = beside.submit(self._others), self._touched()
        if large := [path for path in touched if self._is_large(path)]:
            # These will not be added, so one that was only touched must be told apart here.
            self._git.attempt("update-index", "-q", "--refresh", timeout=self._timeout)
            for path in set(large) - self._touched().keys():
                del touched[path]
        # Git compares whole seconds, so it misses `cp -p` of a same-sized file in that second.
        unseen = [
            path
            for path, ctime in index.fresh.items()
            if path not in touched and self._ctime(path) != ctime and not self._is_large(path)
        ]
        gone = [p for p, change in touched.items() if change == "D" or not self._is_file(p)]
        self._forget([*gone, *unseen])
        index.missing += unseen

        returned = [path for path in index.missing if self._is_file(path)]
        edited = {*touched.keys() - set(gone), *returned, *filter(self._is_file, unseen)}
        new = self._untracked(self._others() if gone or unseen else listing.result())
        changed = sorted({*edited, *self._not_made_by_setup(new)})
        taken, index.left_out = self._within_limits(changed, edited)
        if taken:
            self._add(taken)
        self._note_fresh([*index.fresh, *taken], started)
        if gone or unseen or taken or rescan:
            if any(path.rpartition("/")[2] == ".gitignore" for path in [*taken, *gone]):
                self._forget_newly_ignored()
            index.tree = self._write_tree()
        if gone or unseen or returned or rescan:
            index.missing = self._git.changed(index.origin, index.tree, "D")
        return index.tree

    def _touched(self) -> dict[str, str]:
        status = self._list("diff-files", "-z", "--name-status", "--ignore-submodules")
        return dict(zip(status[1::2], status[0::2], strict=True))

    def _write_tree(self) -> GitId:
        return self._git("write-tree", timeout=self._timeout).decode().strip()

    def _update_index(self, *options: str, entries: Iterable[str]) -> None:
        self._git("update-index", "-z", *options, input=nul_joined(entries), timeout=self._timeout)

    def _not_made_by_setup(self, paths: list[str]) -> list[str]:
        """A `!` rule in a `.gitignore` outranks the harness's own ignore rules."""
        made = set(nul_split(self._made.read_bytes())) if paths else set()
        return [
            path
            for path in paths
            if path not in made and made.isdisjoint(accumulate(f"{p}/" for p in path.split("/")))
        ]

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

    def _add(self, paths: Sequence[str]) -> None:
        add = ("update-index", "--add", "--replace", "-z", "--stdin")
        done = self._git.attempt(*add, input=nul_joined(paths), timeout=self._timeout)
        if done.returncode:
            raise GitError(done.stderr.decode(errors="replace"))
        refused = re.findall(r"Ignoring path (.*)", done.stderr.decode(errors="replace"))
        self._index.left_out += [f"{one_line(p)} (git refuses the name)" for p in refused[:_LISTED]]

    def _forget(self, paths: Sequence[str]) -> None:
        if paths:
            self._update_index("--force-remove", "--stdin", entries=paths)

    def _forget_newly_ignored(self) -> None:
        added = self._git.changed(self._index.origin, self._write_tree(), "A")
        ignored = self._list("ls-files", "-z", "--cached", "--ignored", "--exclude-standard")
        self._forget(sorted(set(added) & set(ignored)))

    def _within_limits(
        self, paths: Sequence[str], edited: Collection[str]
    ) -> tuple[list[str], list[str]]:
        taken: list[str] = []
        left_out, total = [], 0
        # Edits and quiet folders first, so that a flood of generated files cannot crowd them out.
        crowd = Counter(path.partition("/")[0] for path in paths)
        for path in sorted(
            paths, key=lambda p: (p not in edited, crowd[p.partition("/")[0]], p.count("/"))
        ):
            if (found := self._stat(path)) is None:
                if (
                    self._timeout != _LAST_PATIENCE
                ):  # Its folder may be one that can only be listed.
                    raise GitError(f"cannot examine {path}")
                left_out.append(f"{one_line(path)} (it cannot be read)")
            elif found.st_size > MAX_FILE_BYTES:
                left_out.append(f"{one_line(path)} (over {MAX_FILE_BYTES // 2**20} MB)")
            elif path not in edited and self._was_just_built(path, found):
                left_out.append(f"{one_line(path)} (a compiled program)")
            elif len(taken) >= MAX_STEP_FILES or total + found.st_size > MAX_STEP_BYTES:
                left_out.append(f"{one_line(path)} (too much was added at once)")
            else:
                taken.append(path)
                total += found.st_size
        more = [f"and {len(left_out) - _LISTED:,} more"] if len(left_out) > _LISTED else []
        return taken, left_out[:_LISTED] + more

    def _was_just_built(self, path: str, found: os.stat_result) -> bool:
        """A program that git knows has only been moved."""
        if not (found.st_mode & stat.S_IXUSR and is_compiled(f"{self._git.cwd}/{path}")):
            return False
        id = self._git.line("hash-object", "--no-filters", "--", path)
        return self._git.ask("cat-file", "-e", id) is None

    def _note_fresh(self, paths: Iterable[str], since: float) -> None:
        threshold = int(since - 0.05) * 10**9  # File times come from a clock that lags a little.
        self._index.fresh = {p: ctime for p in paths if (ctime := self._ctime(p)) >= threshold}

    def _stat(self, path: str) -> os.stat_result | None:
        try:
            return os.lstat(f"{self._git.cwd}/{path}")
        except OSError:
            return None

    def _ctime(self, path: str) -> int:
        return found.st_ctime_ns if (found := self._stat(path)) else 0

    def _is_large(self, path: str) -> bool:
        return (found := self._stat(path)) is not None and found.st_size > MAX_FILE_BYTES

    def _is_file(self, path: str) -> bool:
        """Whether git can hold it: a file or a link, and not itself behind a link."""
        found, folder = self._stat(path), (self._real_root / path).parent
        holdable = found is not None and stat.S_IFMT(found.st_mode) in (stat.S_IFREG, stat.S_IFLNK)
        return holdable and os.path.realpath(folder) == str(folder)

    @cached_property
    def _real_root(self) -> Path:
        return self._git.cwd.resolve()
