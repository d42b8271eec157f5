"""How much disk a workspace takes, known without walking it for each command.

A walk gives the size. After it, the workspace can have grown by no more than the disk's free space
has fallen or its commands have written, so the next is due only when that could pass the limit.
Either sign can miss something, so commands also earn a walk with the time that they run.
"""

import os
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from nightcrew.core.limits.resources import Breach
from nightcrew.core.sizes import MB
from nightcrew.host.platform import names_in
from nightcrew.workspace.sandbox.limits.capacity import reserve

_BLOCK = 4096
"""The least that a file counts for, since a disk can run out of inodes too."""
_SLACK = MB
"""What a workspace that is over the limit already may grow by, so that `git rm` works."""
_EARNED, _SUSPECTED = 50, 2
"""How many times as long as a walk takes must pass before the next."""
_SLICE = 0.03


@dataclass
class DiskUse:
    size: int = 0
    """At the last walk."""
    cost: float = 0
    """The processor's time for that walk."""
    growth: int = 0
    """The most that can have been added since."""
    seconds: float = 0
    """For which commands have run since."""


class DiskWatch:
    def __init__(
        self, own: Sequence[Path], caches: Sequence[Path], limit: int, known: DiskUse | None
    ) -> None:
        """In `caches`, only what this command writes counts."""
        self._own, self._caches, self._limit = own, caches, limit
        self._disk, self._started = own[0].parent, time.time_ns()
        self._walk: Iterator[None] | None = None
        self._free, self._looked = self._space(), time.monotonic()
        self._fallen, self.cached = 0, 0
        self.use = replace(known) if known else DiskUse()
        if not known or (known.growth and known.size + known.growth > limit):
            self._measure()
        self._least, self._before = self.use.size, self.use.size + self.use.growth
        self._allowed = self.use.size + _SLACK if self.use.size > limit else limit

    def look(self, unlinked: int) -> Breach | None:
        """A long walk is spread over many looks, so that memory stays watched meanwhile."""
        self._note_growth()
        waited = self.use.seconds / (self.use.cost or 1e-6)
        if waited > (_SUSPECTED if self._may_be_over(unlinked) else _EARNED):
            self._walk = self._walk or self._walking(opening=False)
        until = time.monotonic() + _SLICE
        for _ in self._walk or ():
            if time.monotonic() > until:
                return None
        walked, self._walk = self._walk, None
        return self._breach(unlinked) if walked else None

    def last_look(self, written: int) -> Breach | None:
        """Once the command has ended. It catches a burst that no look has seen."""
        self._note_growth()
        self.use.growth += max(0, written - self._fallen)  # Others may have freed as much.
        if self._may_be_over() or self.use.seconds > _EARNED * self.use.cost:
            self._measure()
            return self._breach()
        return None

    def take_back(self) -> None:
        """Delete what the command wrote, largest first, until the size is as it was."""
        found = [each for each in entries_under(self._own, opening=True) if self._is_new(each[1])]
        self._measure()
        size = self.use.size
        for path, about in sorted(found, key=_deletion_order):
            goal = self._allowed if _is_history(path) else self._least
            if size > goal and Path(path) not in self._own:
                with suppress(OSError):
                    if not os.access(folder := Path(path).parent, os.W_OK):
                        folder.chmod(stat.S_IRWXU)
                    is_folder = stat.S_ISDIR(about.st_mode)
                    (os.rmdir if is_folder else os.unlink)(path)
                    size -= _size(about) // (1 if is_folder else about.st_nlink)

    def _space(self) -> tuple[int, int, int]:
        disk = os.statvfs(self._disk)
        return disk.f_bavail * disk.f_frsize, disk.f_favail * _BLOCK, disk.f_blocks * disk.f_frsize

    def _note_growth(self) -> None:
        free, now = self._space(), time.monotonic()
        fallen = max(0, self._free[0] - free[0]) + max(0, self._free[1] - free[1])
        self._fallen += fallen
        self.use.growth += fallen
        self.use.seconds += now - self._looked
        self._free, self._looked = free, now

    def _is_crowding(self, added: int) -> bool:
        free, _, total = self._free
        return free < reserve(total) and added > max(64 * MB, reserve(total) // 4)

    def _may_be_over(self, unlinked: int = 0) -> bool:
        most = self.use.size + self.use.growth + self.cached + unlinked
        return most > self._allowed or self._is_crowding(most - self._before)

    def _breach(self, unlinked: int = 0) -> Breach | None:
        if (used := self.use.size + self.cached + unlinked) > self._allowed:
            return Breach("disk", used, self._limit)
        return Breach("disk", used, None) if self._is_crowding(used - self._before) else None

    def _is_new(self, about: os.stat_result) -> bool:
        return about.st_ctime_ns >= self._started

    def _measure(self) -> None:
        for _ in self._walking(opening=True):
            pass

    def _walking(self, opening: bool) -> Iterator[None]:
        began, growth, sizes, linked = time.thread_time(), self.use.growth, [0, 0], set()
        for is_cache, roots in enumerate([self._own, self._caches]):
            for _, about in entries_under(roots, opening):
                if about.st_ino not in linked and (not is_cache or self._is_new(about)):
                    sizes[is_cache] += _size(about)
                    if about.st_nlink > 1:
                        linked.add(about.st_ino)
                yield
        self.use = DiskUse(sizes[0], time.thread_time() - began, self.use.growth - growth)
        self.cached = sizes[1]


def _size(about: os.stat_result) -> int:
    return max(about.st_blocks * 512, _BLOCK)


def _is_history(path: str) -> bool:
    return "/files/.git/" in f"{path}/"


def _deletion_order(entry: tuple[str, os.stat_result]) -> tuple[bool, bool, int]:
    """A folder comes after what it holds, and the agent's repository after all else."""
    path, is_folder = entry[0], stat.S_ISDIR(entry[1].st_mode)
    return _is_history(path), is_folder, -(len(path) if is_folder else _size(entry[1]))


def entries_under(roots: Sequence[Path], opening: bool) -> Iterator[tuple[str, os.stat_result]]:
    """Without `opening` it passes over closed folders, which a running test may have made so."""
    paths = list(map(str, roots))
    while paths:
        try:
            about = os.lstat(path := paths.pop())
            yield path, about
            if stat.S_ISDIR(about.st_mode):
                if opening and about.st_mode & 0o500 != 0o500:
                    Path(path).chmod(about.st_mode | stat.S_IRWXU)
                paths += [f"{path}/{name}" for name in names_in(path)]
        except OSError:
            continue


def size_of(*roots: Path) -> int:
    return sum(about.st_blocks * 512 for _, about in entries_under(roots, opening=False))
