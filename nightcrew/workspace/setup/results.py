"""The setup cache: what `setup` made of the user's own commit, kept for later runs and commits.

A result is saved before any agent's command runs, and no sandbox shows it. It is one file, a line
of JSON and then a tar archive, which is renamed into place once it is on disk. So it needs no lock,
and neither kill -9 nor a power cut leaves half of one.
"""

import json
import logging
import os
import shutil
import subprocess
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from io import BufferedReader
from pathlib import Path
from typing import Any

from nightcrew.core.values import GitId, digest
from nightcrew.host.files import locked, remove_tree
from nightcrew.host.platform import sync_to_disk
from nightcrew.workspace.files import steps_to
from nightcrew.workspace.git.command import nul_joined
from nightcrew.workspace.sandbox.host_files import installed_stamp
from nightcrew.workspace.sandbox.limits.disk import entries_under
from nightcrew.workspace.setup.footprint import INDEX, Footprint
from nightcrew.workspace.setup.recipe import Recipe
from nightcrew.workspace.setup.relocation import LONGEST_PATH, Survey, relocate, survey

_FOLDER, _FORMAT = "setups", 1
_DAY = 86_400
_LIFETIME = 7 * _DAY
"""From when `setup` ran, however often it is used, since it may install what is not pinned."""
_KEPT = 4
"""For each repository and kind of sandbox."""
_log = logging.getLogger(__name__)


class DamagedResult(Exception):
    """It could not be unpacked, and is deleted. The workspace holds a part of it."""


@dataclass(frozen=True)
class _Record:
    commit: GitId
    tags: str
    footprint: Footprint
    path: str
    """Where commands saw the workspace."""
    survey: Survey
    movable: bool | None
    """None until `setup` has run at a second path."""


@dataclass(frozen=True)
class Results:
    """The cache, as one new workspace sees it."""

    recipe: Recipe
    workspace: Path
    holding: int
    tags: str
    absent: list[str]

    @contextmanager
    def turn(self, cancel: threading.Event) -> Iterator[None]:
        """While one workspace finds out whether the result can move, the others wait for it."""
        with ExitStack() as held:
            if self._is_untried():
                held.enter_context(locked(self._file.with_name("lock"), cancel))
                if not self._is_untried():
                    held.close()
            yield

    def restore(self) -> bool:
        """Lay a result over the new checkout. False if there is none that `setup` would repeat."""
        try:
            file = self._file.open("rb")  # This fixes its name, before `setup` can run.
        except FileNotFoundError:
            return False
        with file:
            if self.recipe.anew or not (record := _read_record(file)):
                return False
            if why := self._objection(record):
                _log.info("`setup` runs again in %s: %s", self.workspace, why)
                return False
            try:
                self._unpack(record, file)
            except OSError as error:
                _log.warning("The cached result of `setup` is deleted: %s", error)
                self._file.unlink(missing_ok=True)
                raise DamagedResult from None
        return True

    def save(self, footprint: Footprint) -> None:
        """A result that cannot be kept only costs time."""
        draft = self._file.with_suffix(f".{uuid.uuid4().hex}")
        try:
            draft.parent.mkdir(parents=True, exist_ok=True)
            made = entries_under([self.workspace / path for path in footprint.written], False)
            size = sum(about.st_size for _, about in made)  # An archive fills a sparse file in.
            if size > shutil.disk_usage(draft.parent).free // 4:
                raise OSError("it would take over a quarter of the free disk")
            with draft.open("wb") as file:
                file.write(json.dumps(asdict(self._record(footprint))).encode() + b"\n")
                file.flush()
                names = nul_joined(footprint.written)
                self._tar("-c", "--format=pax", "--null", "-T", "-", input=names, stdout=file)
                sync_to_disk(file.fileno())
            draft.replace(self._file)
            for old in sorted(draft.parent.glob("*.result"), key=os.path.getmtime)[:-_KEPT]:
                old.unlink(missing_ok=True)
        except OSError as error:
            _log.warning("The result of `setup` is not cached: %s", error)
        finally:
            draft.unlink(missing_ok=True)

    def _objection(self, record: _Record) -> str | None:
        recipe, mirror, footprint = self.recipe, self.recipe.mirror, record.footprint
        if record.path != self._path and not (record.movable and len(self._path) <= LONGEST_PATH):
            return "its result may hold only at the path where it was made"
        if self._has_same_history(record):
            return None
        # Or a branch that nobody has reviewed could leave something behind for all the others.
        if not mirror.git.holds(mirror.commit, record.commit):
            return "its result is from a commit that is not in the base's history"
        only_manifests = recipe.cache == "manifests"
        if footprint.wrote_history:
            return "it changes `.git`, and the commit or its tags have changed"
        if not only_manifests:
            if footprint.used_git and record.tags != self.tags:
                return "it reads `.git`, and the tags have changed"
            if footprint.needs_the_commit(mirror.git, record.commit, str(recipe.setup)):
                return "it reads `.git` for more than a version, and the commit has changed"
        where = (str(recipe.setup), recipe.sandbox.workdir)
        path = footprint.outdated_by(
            mirror.git, record.commit, mirror.commit, *where, only_manifests
        )
        return path and f"{path!r} has changed"

    def _unpack(self, record: _Record, file: BufferedReader) -> None:
        mirror, footprint = self.recipe.mirror, record.footprint
        same = self._has_same_history(record)
        for name in footprint.removed + footprint.written:
            if same or name != INDEX:
                _remove(self.workspace / name)
        os.lseek(file.fileno(), file.tell(), os.SEEK_SET)
        self._tar("-xp", *([] if same else [f"--exclude={INDEX}"]), stdin=file)
        changed = {f"files/{path}" for path in mirror.git.changed(record.commit, mirror.commit)}
        for name, mtime in footprint.read.items():
            if changed.isdisjoint(steps_to(name)):
                with suppress(FileNotFoundError):
                    os.utime(self.workspace / name, ns=(mtime, mtime), follow_symlinks=False)
        if record.path != self._path:
            relocate(self.workspace, record.survey.holders, record.path)

    def _record(self, footprint: Footprint) -> _Record:
        found = survey(self.workspace, footprint.written) if self._path else Survey("", [])
        last, movable = self._last(), None if found.digest else False
        if found.digest and last and last.path != self._path:
            if last.survey.digest == found.digest:
                movable = True
            elif self._has_same_history(last):
                movable = False
        return _Record(self.recipe.mirror.commit, self.tags, footprint, self._path, found, movable)

    def _last(self) -> _Record | None:
        with suppress(FileNotFoundError), self._file.open("rb") as file:
            return _read_record(file)
        return None

    def _is_untried(self) -> bool:
        last = self._last()
        return last is not None and last.movable is None

    def _has_same_history(self, record: _Record) -> bool:
        return (record.commit, record.tags) == (self.recipe.mirror.commit, self.tags)

    def _tar(self, *options: str, **streams: Any) -> None:
        command = ["tar", options[0], "-f", "-", *options[1:]]
        done = subprocess.run(
            command,
            cwd=self.workspace,
            env={"PATH": os.defpath},
            stderr=subprocess.PIPE,
            pass_fds=[self.holding],
            **streams,
        )
        if done.returncode:
            raise OSError(done.stderr.decode(errors="replace")[:500])

    @property
    def _path(self) -> str:
        return "" if self.recipe.sandbox.backend.fixed_paths else str(self.workspace)

    @cached_property
    def _file(self) -> Path:
        """Named for all that `setup` is given, other than the commit and the network."""
        recipe, sandbox = self.recipe, self.recipe.sandbox
        given = (
            recipe.setup,
            sorted(sandbox.environment(Path("/"), "setup").items()),
            [(name, file.content, file.mode) for name, file in recipe.copied.items()],
            recipe.withheld(),
            self.absent,
            sandbox.downloads.stamp(),
            installed_stamp(sandbox.settings, sandbox.variables, sandbox.state),
        )
        return _folder(recipe) / f"{digest(_FORMAT, ascii(given))}.result"


def forget_results(recipe: Recipe) -> None:
    """Those of its repository. `setup` may have ended well with half of its work done."""
    for file in _folder(recipe).glob("*.result"):
        file.unlink(missing_ok=True)


def trim_results(caches: Path) -> Iterator[Path]:
    """Remove those that are too old to use, and the drafts of workers that were killed."""
    for file in kept_results(caches):
        with suppress(FileNotFoundError):
            if time.time() - file.stat().st_mtime > (
                _LIFETIME if file.suffix == ".result" else _DAY
            ):
                file.unlink()
                yield file


def kept_results(caches: Path) -> list[Path]:
    return list((caches / _FOLDER).glob(f"*/{'[0-9a-f]' * 12}.*"))


def _folder(recipe: Recipe) -> Path:
    cache = recipe.sandbox.downloads.path
    return cache.parent / _FOLDER / cache.name


def _read_record(file: BufferedReader) -> _Record | None:
    if not -_DAY < time.time() - os.fstat(file.fileno()).st_mtime < _LIFETIME:
        return None
    try:
        stored = json.loads(file.readline())
        parts = {
            "footprint": Footprint(**stored["footprint"]),
            "survey": Survey(**stored["survey"]),
        }
        return _Record(**stored | parts)
    except (ValueError, TypeError, KeyError):
        return None


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        remove_tree(path)
    else:
        with suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()
