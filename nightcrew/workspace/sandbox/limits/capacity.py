"""What this machine has, and the limits that follow for a run's commands."""

import shutil
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import psutil

from nightcrew.core.limits.resources import RESOURCES, Amounts, default_limit
from nightcrew.core.settings import SandboxSettings
from nightcrew.core.sizes import GB
from nightcrew.host.platform import cgroup_limits, process_limits

TOGETHER = 0.8
"""The part of the machine that all of a worker's commands may take."""
_MOST_PROCESSES = 8192


@dataclass(frozen=True)
class Share:
    """What the defaults depend on, besides the machine."""

    concurrency: int = 1
    most: Amounts | None = None
    """The operator's limits."""

    def limits(self, settings: SandboxSettings, home: Path) -> Amounts:
        machine, limits = capacity() | {"disk": shutil.disk_usage(home).total}, Amounts()
        for name in RESOURCES:
            limit = settings.limits.get(name) or default_limit(
                name, machine[name], self.concurrency
            )
            limits[name] = min(limit, (self.most or {}).get(name, limit))
        return limits


@cache
def capacity() -> Amounts:
    """In a container or a systemd unit, that is what its cgroup allows."""
    memory = cgroup_limits("memory", "memory.max", "memory.limit_in_bytes")
    processes = [*cgroup_limits("pids", "pids.max"), *process_limits()]
    return {
        "memory": min([psutil.virtual_memory().total, *memory]),
        "processes": min([_MOST_PROCESSES, *processes]),
    }


def reserve(total: int) -> int:
    """How much of the machine's memory, or of a disk, commands must leave free."""
    return min(GB, total // 20)
