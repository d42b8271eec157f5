"""What a command took of the machine, and whether several such fit on it at once."""

import math
from collections.abc import Collection
from dataclasses import astuple, dataclass

from nightcrew.core.limits.resources import Amounts

_WAITING = 0.25
"""A share of one core. A command that takes less mostly waits, and two fit on a busy machine."""
_HEADROOM = 1.5
"""A peak may fall between two looks, and a change may add to it."""


@dataclass(frozen=True)
class Demand:
    seconds: float = 0
    cpu_seconds: float = 0
    memory: int = 0
    processes: int = 0
    disk: int = 0

    @property
    def cores(self) -> float:
        """A command that computes counts in whole cores: it may have got less than it could use."""
        mean = self.cpu_seconds / self.seconds if self.seconds else 0
        return mean if mean < _WAITING else math.ceil(mean - 0.1)

    def at_least(self, other: "Demand") -> "Demand":
        return Demand(*map(max, astuple(self), astuple(other)))

    def then(self, other: "Demand") -> "Demand":
        """That of the two commands, one after the other."""
        peak = self.at_least(other)
        times = (self.seconds + other.seconds, self.cpu_seconds + other.cpu_seconds)
        return Demand(*times, peak.memory, peak.processes, peak.disk)


@dataclass(frozen=True)
class Spare:
    """What the machine has free."""

    cores: float
    amounts: Amounts

    def holds(self, demands: Collection[Demand]) -> bool:
        cores = max(self.cores, _WAITING) + _WAITING
        return sum(each.cores for each in demands) <= cores and all(
            _HEADROOM * sum(getattr(each, name) for each in demands) <= free
            for name, free in self.amounts.items()
        )
