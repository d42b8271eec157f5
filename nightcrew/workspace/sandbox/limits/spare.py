"""What this machine has free just now."""

import shutil
from pathlib import Path

import psutil

from nightcrew.core.limits.demand import Spare
from nightcrew.host.platform import usable_cores
from nightcrew.workspace.sandbox.limits.capacity import TOGETHER, capacity, reserve
from nightcrew.workspace.sandbox.limits.watch import in_use

_SAMPLE = 0.2


def measure_spare(home: Path) -> Spare:
    """Commands that keep within it are not stopped for crowding the machine, nor stop others."""
    idle = sum(1 - busy / 100 for busy in psutil.cpu_percent(_SAMPLE, percpu=True))
    machine, disk = capacity(), shutil.disk_usage(home)
    free = {name: int(TOGETHER * machine[name]) - in_use(name) for name in machine}
    available = psutil.virtual_memory().available - reserve(machine["memory"])
    free |= {"memory": min(free["memory"], available), "disk": disk.free - reserve(disk.total)}
    return Spare(min(idle, usable_cores()), free)
