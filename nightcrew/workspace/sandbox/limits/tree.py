"""Finding and killing a command's processes.

All commands share one census, which lists the machine's process ids and inspects only the new
ones. A process belongs to a command by its parent, its session or its mark, and goes on belonging
when it loses them, as a daemon does.
"""

import os
import signal
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field

import psutil

MARK = "NIGHTCREW_COMMAND"
"""A variable that finds a command's processes even if they leave its group, as a daemon does."""
_YOUNG = 2.0
"""For these seconds a stranger is looked at again: its command may not have been known yet."""
_FORGET = 30.0
"""After so long without a census, a stranger's id may have been used again."""
_ROUNDS = 100


@dataclass(eq=False)
class Tree:
    root: int
    """It leads a session of its own."""
    mark: str | None
    members: dict[int, psutil.Process] = field(default_factory=dict)

    def __enter__(self) -> "Tree":
        _census.trees[self.root] = self
        return self

    def __exit__(self, *_: object) -> None:
        _census.trees.pop(self.root, None)

    def processes(self, within: float) -> list[psutil.Process]:
        """As they were at most so many seconds ago."""
        with _census.lock:
            if time.monotonic() - _census.taken >= within:
                _census.take()
            return list(self.members.values())

    def signal_group(self, number: int) -> None:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.root, number)

    def kill_descendants(self) -> None:
        """All are stopped first, by whole groups, or one that forks would stay ahead."""
        stopped: set[psutil.Process] = set()
        self.signal_group(signal.SIGSTOP)
        try:
            for _ in range(_ROUNDS):
                if not (new := set(self.processes(within=0)) - stopped):
                    break
                stopped |= new
                for group in set(filter(None, map(_group_of, new))):
                    with suppress(OSError):
                        os.killpg(group, signal.SIGSTOP)
        finally:
            for process in stopped:
                with suppress(psutil.Error):
                    if process.pid != self.root:
                        process.kill()
            self.signal_group(signal.SIGCONT)


def _group_of(process: psutil.Process) -> int | None:
    with suppress(OSError):
        group = os.getpgid(process.pid)
        return group if process.is_running() and group != os.getpgrp() else None
    return None


class _Census:
    def __init__(self) -> None:
        self.lock, self.taken = threading.Lock(), 0.0
        self.trees: dict[int, Tree] = {}
        self._strangers: set[int] = set()

    def take(self) -> None:
        alive, trees = set(psutil.pids()), self.trees.copy()
        self._strangers &= alive if time.monotonic() - self.taken < _FORGET else set()
        for tree in trees.values():
            tree.members = {pid: each for pid, each in tree.members.items() if pid in alive}
        owners: dict[int, Tree | None] = dict.fromkeys(self._strangers)
        owners |= {pid: tree for tree in trees.values() for pid in tree.members}
        marks = {tree.mark: tree for tree in trees.values() if tree.mark}
        for pid in alive - owners.keys():
            unknown = []
            while pid not in owners:  # Its ancestors are settled first.
                owners[pid] = None
                with suppress(psutil.Error, OSError):
                    process = psutil.Process(pid)
                    unknown.append((process, os.getsid(pid), pid := process.ppid()))
            for process, session, parent in reversed(unknown):
                owner = trees.get(session) or owners[parent] or _marked(process, marks)
                owners[process.pid] = owner
                if owner:
                    owner.members[process.pid] = process
                elif _is_old(process):
                    self._strangers.add(process.pid)
        self.taken = time.monotonic()


def _is_old(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return time.time() - process.create_time() > _YOUNG
    return False


def _marked(process: psutil.Process, marks: dict[str, Tree]) -> Tree | None:
    with suppress(psutil.Error, OSError):
        return marks.get(process.environ().get(MARK, "")) if marks else None
    return None


_census = _Census()
