"""Looking at what a running command uses, and saying when it must be killed.

No limit is put on address space or on the length of a file: the JVM, Go, Node and sanitizers
reserve far more of both than they use.
"""

import time
from collections.abc import Sequence
from contextlib import suppress

import psutil

from nightcrew.core.limits.demand import Demand
from nightcrew.core.limits.resources import Amounts, Breach, Resource
from nightcrew.host import platform
from nightcrew.workspace.sandbox.limits.capacity import TOGETHER, capacity, reserve
from nightcrew.workspace.sandbox.limits.disk import DiskWatch
from nightcrew.workspace.sandbox.limits.tree import Tree

NICE = 10
THREADS_PER_PROCESS = 32
"""A runtime starts dozens of threads, and yet each takes a process id."""
_SHORTEST_PAUSE, _LONGEST_PAUSE = 0.1, 1.0
_PAUSE_PER_COST = 20
"""All the watches together take about a twentieth of one core."""
_FILES_EVERY = 0.5
_SESSIONS_AFTER = 10.0
"""Linux lets a user lower ten sessions a second, so that is kept for the longer commands."""

_running: dict["Watch", Amounts] = {}


def in_use(resource: Resource) -> int:
    """By all of this worker's commands."""
    return sum(used[resource] for used in _running.copy().values())


class Watch:
    def __init__(self, limits: Amounts, disk: DiskWatch) -> None:
        self._limits, self._disk = limits, disk
        self._started = self._files_seen = time.monotonic()
        self._due = self._started + _SHORTEST_PAUSE
        self._held = platform.HeldFiles(0, 0)
        self._lowered: set[int] = set()
        self._peak: Amounts = {"memory": 0, "processes": 0}
        self._cpu_seconds: dict[int, float] = {}
        """The kernel's account of a command leaves out the daemons that it started."""

    @property
    def seen(self) -> Demand:
        """What the command has taken, as far as the looks have shown."""
        peak, disk = self._peak, self._disk.use.size + self._disk.use.growth
        return Demand(0, sum(self._cpu_seconds.values()), peak["memory"], peak["processes"], disk)

    def __enter__(self) -> "Watch":
        return self

    def __exit__(self, *_: object) -> None:
        _running.pop(self, None)

    def look(self, tree: Tree) -> Breach | None:
        """It may be called at any rate, and looks only when a look is due."""
        if (now := time.monotonic()) < self._due:
            return None
        began, processes = time.thread_time(), tree.processes(within=_SHORTEST_PAUSE / 2)
        if len(processes) > self._limits["processes"]:
            return Breach("processes", len(processes), self._limits["processes"])
        pids = [process.pid for process in processes]
        if now - self._files_seen > _FILES_EVERY:
            self._held, self._files_seen = platform.held_files(pids), now
            for process in processes:
                with suppress(psutil.Error, OSError):
                    self._cpu_seconds[process.pid] = sum(process.cpu_times()[:2])
        if now - self._started > _SESSIONS_AFTER:
            self._lowered |= platform.lower_sessions(pids, NICE, done=self._lowered)
        breach = self._check(pids)
        pause = (time.thread_time() - began) * _PAUSE_PER_COST * len(_running)
        breach = breach or self._disk.look(self._held.on_disk)
        self._due = time.monotonic() + min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)
        return breach

    def _check(self, pids: Sequence[int]) -> Breach | None:
        """The rough count has a page once for each process that shares it, so it is never less."""
        rough = self._count(pids, exactly=False)
        self._peak = {name: max(peak, rough[name]) for name, peak in self._peak.items()}
        # Beside others, a count that is far too high could get one of them killed.
        may_mislead = (
            len(_running) > 1 and rough["memory"] > capacity()["memory"] // len(_running) // 2
        )
        if not may_mislead and not self._judge(rough):
            return None
        if not self._judge(self._count(pids, exactly=True)):
            return None
        time.sleep(0.01)  # Until it starts its program, a child may show its parent's memory.
        self._held = platform.held_files(pids)
        return self._judge(self._count(pids, exactly=True))

    def _count(self, pids: Sequence[int], exactly: bool) -> Amounts:
        uses = [platform.memory_of(pid, exactly) for pid in pids]
        shared = max(sum(use.shared for use in uses), self._held.in_memory)
        return {
            "memory": sum(use.private for use in uses) + shared,
            "processes": len(pids) + sum(use.threads for use in uses) // THREADS_PER_PROCESS,
        }

    def _judge(self, used: Amounts) -> Breach | None:
        _running[self] = used
        for name, amount in used.items():
            if amount > self._limits[name]:
                return Breach(name, amount, self._limits[name])
        return next((Breach(name, used[name], None) for name in used if self._crowds(name)), None)

    def _crowds(self, resource: Resource) -> bool:
        """When the machine runs short, the command that uses the most gives way."""
        amounts = {watch: used[resource] for watch, used in _running.copy().items()}
        if amounts[self] < max(amounts.values()):
            return False
        machine = capacity()[resource]
        if sum(amounts.values()) > max(TOGETHER * machine, self._limits[resource]):
            return True
        if resource != "memory" or amounts[self] < reserve(machine):
            return False
        return psutil.virtual_memory().available < reserve(machine)
