"""What `setup` read and wrote, and whether it would do the same on another commit.

Reads are found by access times, which need no privilege and see every program. They cannot show a
search for a file that was not there, so `outdated_by` asks whether `setup` could know its name.
"""

import os
import posixpath
import re
import stat
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from nightcrew.core.manifests import is_manifest
from nightcrew.core.values import GitId
from nightcrew.host.files import remove_tree
from nightcrew.workspace.files import steps_to
from nightcrew.workspace.git.command import Git, nul_split
from nightcrew.workspace.sandbox.limits.disk import entries_under

_WRITABLE = ("files", "home", "tmp")
_FILES, _FOLDER = ("100644", "100755"), "040000"
INDEX = "files/.git/index"
_APART_FROM_HISTORY = re.compile(r"files/\.git/(index$|config$|hooks(/|$))")
_INSTALLED = re.compile(
    r"^(tmp|home/(\.cache|\.local/(share|state)|Library))/|^files/\.git/"
    r"|/(node_modules|__pycache__|[^/]*\.egg-info|\.husky)/"
    r"|/(_*version_*\.py|uv\.lock|poetry\.lock|package-lock\.json)$"
)
_READS_THROUGH_GIT = (
    r"git[ \"',]+(archive|cat-file|checkout|clone|diff|grep|show|worktree)|git\+file:"
)
_PROSE = (".md", ".rst")


@dataclass(frozen=True)
class Footprint:
    """Paths start at the workspace's folder, as in `files/setup.py` or `home/.cache`."""

    read: dict[str, int]
    """Each file's mtime, by which a build tool knows that its output is up to date."""
    listed: list[str]
    written: list[str]
    """A new folder stands for all that is in it."""
    removed: list[str]
    only_installs: bool
    """Whether all that it wrote is installed packages, with their caches, locks and versions."""

    @property
    def used_git(self) -> bool:
        return any(path.startswith("files/.git/") for path in self.read)

    @property
    def wrote_history(self) -> bool:
        inside = (path for path in self._changed if "files/.git" in steps_to(path))
        return not all(map(_APART_FROM_HISTORY.match, inside))

    def needs_the_commit(self, git: Git, commit: GitId, setup: str) -> bool:
        """An installer asks git only for a version or a place for hooks, and tests need neither.

        A file that is taken from git's objects shows no read, so the commands for that are sought.
        """
        if not self.used_git:
            return False
        if not self.only_installs or re.search(r"\bgit\b", setup):
            return True
        holders = self._read_and_matching(git, commit, "-E", _READS_THROUGH_GIT.encode())
        return any(not path.endswith(_PROSE) for path in holders)

    def outdated_by(
        self, git: Git, old: GitId, new: GitId, setup: str, workdir: str, only_manifests: bool
    ) -> str | None:
        """A path that differs between the commits, and that could change the result."""
        named, modes = [], {(each.path, each.new_mode) for each in git.changes(new, old, "-t")}
        for change in git.changes(old, new, "-t"):
            path = f"files/{change.path}"
            # To be added, removed, made a program or pointed elsewhere shows without a read.
            edited = change.new_mode if (change.path, change.new_mode) in modes else ""
            if is_manifest(change.path, setup) or not self._changed.isdisjoint(steps_to(path)):
                return change.path
            if path in self._changed_or_above and edited != _FOLDER:
                return change.path  # As a link, it could lead the result out of the workspace.
            if only_manifests or edited == _FOLDER:
                continue
            if path in self._read_or_above or path.endswith("/.gitattributes"):
                return change.path
            if edited not in _FILES:
                is_folder = change.new_mode == _FOLDER or (change.path, _FOLDER) in modes
                if self._may_find(path, is_folder, workdir) or posixpath.basename(path) in setup:
                    return change.path
                named.append(change.path)
        return self._named_in_what_was_read(git, old, named)

    def _may_find(self, path: str, is_folder: bool, workdir: str) -> bool:
        folder, name = posixpath.split(path)
        # Tools look for their settings where they start, beside what they read, and under a dot.
        if folder in (*steps_to(f"files/{workdir}"), *self._read_in) or "/." in path:
            return True
        # setuptools lists every folder. Where it opens no file, it is only looking for packages.
        ignored = self.only_installs and not is_folder and name != "__init__.py"
        return folder in self.listed and not ignored

    def _named_in_what_was_read(self, git: Git, commit: GitId, paths: list[str]) -> str | None:
        if not paths:
            return None
        names = os.fsencode("\n".join(map(posixpath.basename, paths)))
        return paths[0] if self._read_and_matching(git, commit, "-F", names) else None

    def _read_and_matching(self, git: Git, commit: GitId, syntax: str, patterns: bytes) -> set[str]:
        found = git.attempt("grep", "-lz", syntax, "-f", "-", commit, input=patterns)
        holders = {f"files/{each.partition(':')[2]}" for each in nul_split(found.stdout)}
        return set(self.read) if found.returncode > 1 else holders.intersection(self.read)

    @cached_property
    def _changed(self) -> set[str]:
        return {*self.written, *self.removed}

    @cached_property
    def _changed_or_above(self) -> set[str]:
        return {step for path in self._changed for step in steps_to(path)}

    @cached_property
    def _read_or_above(self) -> set[str]:
        """To git, a submodule is one path."""
        return {step for path in [*self.read, *self.listed] for step in steps_to(path)}

    @cached_property
    def _read_in(self) -> set[str]:
        return set(map(posixpath.dirname, self.read))


class Observer:
    """Make it just before `setup` runs, and let nothing else read the files meanwhile."""

    def __init__(self, workspace: Path, own: Git) -> None:
        self._workspace, self._sees_reads = workspace, _keeps_access_times(workspace / "probe")
        # `git describe --dirty` would read each file that is as new as the index, to the second.
        for path, about in self._entries():
            earlier = about.st_mtime_ns - 2 * 10**9
            os.utime(workspace / path, ns=(earlier, earlier), follow_symlinks=False)
        own.attempt("update-index", "-q", "--refresh")
        self._before = {}
        for path, about in list(self._entries()):
            # Most file systems note a read only if the last was before the last write.
            os.utime(workspace / path, ns=(0, about.st_mtime_ns), follow_symlinks=False)
            self._before[path] = (workspace / path).lstat()

    def footprint(self) -> Footprint:
        after, read, listed, written = dict(self._entries()), {}, [], []
        for path, now in after.items():
            was, is_folder = self._before.get(path), stat.S_ISDIR(now.st_mode)
            used = now.st_atime_ns != 0 or not self._sees_reads
            if was is None:
                folder = self._before.get(posixpath.dirname(path))
                written += [path] if folder and stat.S_ISDIR(folder.st_mode) else []
            elif is_folder and stat.S_ISDIR(was.st_mode):
                listed += [path] if used else []
            elif (now.st_ino, now.st_ctime_ns) != (was.st_ino, was.st_ctime_ns):
                written.append(path)
                read[path] = now.st_mtime_ns
            elif used:
                read[path] = now.st_mtime_ns
        removed = [path for path in self._before if path not in after]
        venvs = tuple(f"{path}/" for path in written if f"{path}/pyvenv.cfg" in after)
        new = (path for path in after if path not in self._before)
        made = (path for path in {*written, *new} if not stat.S_ISDIR(after[path].st_mode))
        installs = all(path.startswith(venvs) or _INSTALLED.search(path) for path in made)
        return Footprint(read, listed, written, removed, installs)

    def _entries(self) -> Iterator[tuple[str, os.stat_result]]:
        start = len(f"{self._workspace}/")
        for path, about in entries_under([self._workspace / name for name in _WRITABLE], False):
            yield path[start:], about


def _keeps_access_times(probe: Path) -> bool:
    """Where it does not, as under `noatime`, every file counts as read."""
    (file := probe / "file").parent.mkdir()
    try:
        file.write_text("probe")
        with suppress(OSError):
            for path in (file, probe):
                os.utime(path, ns=(0, path.stat().st_mtime_ns))
            for path in probe.iterdir():
                path.read_bytes()
            return bool(file.stat().st_atime_ns and probe.stat().st_atime_ns)
        return False
    finally:
        remove_tree(probe)
