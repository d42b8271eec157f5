"""A workspace is a cache of a snapshot. One that is missing, stale or in use is made again.

Each has a folder of numbered generations. A sandbox holds its generation's lock for as long as
any of its processes lives, so a lock that can be taken proves that the last attempt is dead. If
it cannot be taken, the old attempt keeps its folder and the work moves to a new one.

What `setup` made may hold its own path, as a virtualenv does. So where commands see a workspace at
the host's path, a new generation takes the dead one's number, and gets what `setup` made there.
What outlasts the run is in `setup/results.py`.
"""

import fcntl
import json
import os
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from nightcrew.core.limits.resources import Breach
from nightcrew.core.values import GitId, digest
from nightcrew.host.files import locked, remove_tree, try_lock, walk_opening
from nightcrew.workspace.git.command import Git, GitError
from nightcrew.workspace.git.packs import pack_between, unpack
from nightcrew.workspace.sandbox.processes import Finished
from nightcrew.workspace.setup.building import PARTS, build, copy_trees
from nightcrew.workspace.setup.recipe import Recipe, SetupFailed
from nightcrew.workspace.setup.updates import advance, catch_up
from nightcrew.workspace.workspace import Marker, Workspace

Packs = Callable[[], Sequence[bytes]]
_CODER = "coder"
_FAILED = ".setup-failed-"
_LOCK_TRIES, _LOCK_PAUSE = 25, 0.02


@dataclass(frozen=True)
class Workspaces:
    """The workspaces of one task: the coder's, and throwaway copies for tests and review."""

    root: Path
    """The run's folder."""
    task: str
    recipe: Recipe
    cancel: threading.Event
    attempt_group: int | None = None
    """Tasks with the same number share a failure of `setup`, and do not each run it again."""

    @contextmanager
    def open(
        self, name: str, snapshot: GitId | None, packs: Packs, fresh: bool = False
    ) -> Iterator[Workspace]:
        """The named workspace, holding `snapshot`, or else the files as `setup` left them.

        One whose name ends in a number, such as `review-2`, takes the place of `review-1`.
        """
        with (downloads := self.recipe.sandbox.downloads).in_use():
            downloads.stamp()
            yield from self._open(name, snapshot, packs, fresh)

    def _open(
        self, name: str, snapshot: GitId | None, packs: Packs, fresh: bool
    ) -> Iterator[Workspace]:
        place, _, turn = name.rpartition("-") if "-" in name else (name, "", "")
        folder, delivers = self.root / self.task / place, name == _CODER
        with _latest(folder) as latest:
            reusable = None if fresh else latest
            workspace = self._reuse(*reusable, turn, snapshot, packs) if reusable else None
            if workspace and catch_up(workspace, self.recipe, delivers):
                yield workspace
                return
        with _new_generation(folder) as (path, lock):
            workspace = self._create(path, lock)
            workspace.marker.turn = turn
            workspace.marker.write(path)
            if snapshot and not self._restore(workspace, snapshot, packs):
                raise GitError(f"snapshot {snapshot} cannot be restored on this file system")
            catch_up(workspace, self.recipe, delivers)
            workspace.rebuilt = True
            yield workspace

    def discard(self, name: str) -> None:
        sweep(self.root / self.task / name)

    def _reuse(
        self, path: Path, lock: int, turn: str, snapshot: GitId | None, packs: Packs
    ) -> Workspace | None:
        marker = Marker.read(path, self.recipe.name)
        if marker is None or marker.turn != turn or not (path / "files").is_dir():
            return None
        workspace = Workspace(path, lock, self.recipe.sandbox, marker, self.cancel)
        with suppress(GitError, OSError):
            if not marker.clean:
                workspace.snapshots.repair()
            if self._restore(workspace, snapshot or marker.index.origin, packs):
                return workspace
        return None

    def _restore(self, workspace: Workspace, snapshot: GitId, packs: Packs) -> bool:
        marker = workspace.marker
        if marker.clean and marker.index.tree == snapshot:
            return True
        marker.clean = False
        marker.write(workspace.path)
        _clear_git_locks(workspace.path)
        unpack(workspace.git, packs(), like=snapshot)
        marker.clean = workspace.restore(snapshot)
        marker.write(workspace.path)
        return marker.clean

    def _create(self, path: Path, lock: int) -> Workspace:
        if path.parent.name == _CODER and not self.movable:
            return self._build(path, lock)  # It lasts as long as its task, so no copy is kept.
        with self._pristine(path, lock) as (pristine, marker):
            if not (path / "files").exists():
                copy_trees([pristine / part for part in PARTS], path, [lock])
        workspace = Workspace(path, lock, self.recipe.sandbox, marker, self.cancel)
        workspace.snapshots.adopt_copy()
        return workspace

    @property
    def movable(self) -> bool:
        return bool(self.recipe.sandbox.backend.fixed_paths)

    def _build(self, path: Path, lock: int) -> Workspace:
        """All the tasks of a chain share the `setup` of the user's commit, and go on from there."""
        recipe = self.recipe
        if recipe.mirror.trusted is None:
            with self._sharing_failure():
                return build(path, lock, recipe, self.cancel)
        original = replace(self, recipe=replace(recipe, mirror=recipe.mirror.at_user_commit))
        return advance(original._create(path, lock), recipe)

    @contextmanager
    def _sharing_failure(self) -> Iterator[None]:
        name = digest(*self.recipe.inputs, self.recipe.setup_limit, self.attempt_group)
        file = self.root / f"{_FAILED}{name}"
        with suppress(FileNotFoundError, ValueError):
            end, output = json.loads(file.read_bytes())
            end = Breach(**end) if isinstance(end, dict) else end
            raise SetupFailed(
                Finished(end=end, output=os.fsencode(output), limit=self.recipe.setup_limit)
            )
        try:
            yield
        except SetupFailed as failed:
            if self.attempt_group is not None:
                file.write_text(
                    json.dumps(
                        [failed.finished.end, os.fsdecode(failed.finished.output)], default=vars
                    )
                )
            raise

    @contextmanager
    def _pristine(self, path: Path, lock: int) -> Iterator[tuple[Path, Marker]]:
        """What `setup` made, which is only ever copied: once for the run, or else for this path."""
        name = f".pristine-{self.recipe.mirror.commit}-{self.recipe.name}"
        own = self.root / self.task / f"{name}-{path.parent.name}-{path.name}"
        folder = self.root / name if self.movable else own
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / "in-use").open("w") as in_use:
            fcntl.flock(in_use, fcntl.LOCK_SH)
            yield self._built(folder, path, lock)

    def _built(self, folder: Path, path: Path, lock: int) -> tuple[Path, Marker]:
        with locked(folder / "lock", self.cancel):
            for kept in _generations(folder)[-1:]:
                if marker := Marker.read(kept, self.recipe.name):
                    return kept, marker
            with _new_generation(folder) as (kept, held):
                if self.movable:
                    return kept, self._build(kept, held).marker
                marker = self._build(path, lock).marker
                copy_trees([path / part for part in PARTS], kept, [held, lock])
                marker.write(kept)
                return kept, marker


def _generations(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]*"), key=lambda path: int(path.name))


@contextmanager
def _latest(folder: Path) -> Iterator[tuple[Path, int] | None]:
    """The newest generation and its lock, unless there is none or it is still in use."""
    paths = _generations(folder)
    # A process that was just killed, or that another thread just forked, holds the lock a moment.
    for _ in range(_LOCK_TRIES if paths else 0):
        if (lock := try_lock(paths[-1] / "lock")) is not None:
            with os.fdopen(lock):
                yield paths[-1], lock
            return
        time.sleep(_LOCK_PAUSE)
    yield None


@contextmanager
def _new_generation(folder: Path) -> Iterator[tuple[Path, int]]:
    sweep(folder)
    older = _generations(folder)
    path = folder / str(int(older[-1].name) + 1 if older else 1)
    path.mkdir(parents=True)
    with locked(path / "lock") as lock:
        yield path, lock


def pack_from(folder: Path, old: GitId, new: GitId) -> bytes | None:
    """What `new` adds to `old`, if this workspace has both. It needs no lock, as it only reads."""
    for path in _generations(folder)[-1:]:
        with suppress(GitError, OSError):
            return pack_between(Git(path, path / "git"), old, new)
    return None


def sweep(folder: Path) -> None:
    """Remove each generation of a workspace that no process holds."""
    for path in _generations(folder):
        with suppress(FileNotFoundError):
            if (lock := try_lock(path / "lock")) is not None:
                (path / "marker").unlink(missing_ok=True)
                remove_tree(path)
                os.close(lock)


def discard_pristine(root: Path, keep: Collection[GitId]) -> None:
    """Each merge makes a new base, and `setup`'s result on an old one can be large."""
    for folder in [*root.glob(".pristine-*"), *root.glob("*/.pristine-*")]:
        if folder.name.split("-")[1] in keep:
            continue
        if (unused := try_lock(folder / "in-use")) is not None:
            sweep(folder)
            os.close(unused)


def forget_failures(root: Path) -> None:
    for file in root.glob(f"{_FAILED}*"):
        file.unlink(missing_ok=True)


def discard_all(task: Path) -> None:
    for folder in task.glob("*"):
        sweep(folder)


def _clear_git_locks(workspace: Path) -> None:
    """Their holders are dead, or the workspace's own lock could not have been taken."""
    for git_dir in (workspace / "git", workspace / "files/.git"):
        if git_dir.is_dir() and not git_dir.is_symlink():
            for lock in git_dir.glob("*.lock"):
                lock.unlink()
    refs = workspace.resolve() / "files/.git/refs"
    if os.path.realpath(refs) == str(refs):
        for entry in walk_opening(refs):
            if entry.name.endswith(".lock"):
                Path(entry).unlink()
