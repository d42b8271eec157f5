"""How much memory, disk and how many processes a command may take, and how a breach is told."""

import re
from dataclasses import dataclass
from typing import Literal

from nightcrew.core.sizes import GB, format_size

Resource = Literal["memory", "processes", "disk"]
RESOURCES: tuple[Resource, ...] = ("memory", "processes", "disk")
Amounts = dict[Resource, int]

_FLOORS: Amounts = {"memory": 4 * GB, "processes": 1024, "disk": 10 * GB}
"""What an ordinary build needs, however many run beside it."""
_SHARES: dict[Resource, float] = {"memory": 0.75, "processes": 0.25, "disk": 0.25}
_NAMED = re.compile(r"\(`(sandbox\.(?:memory|processes|disk)|limits\.concurrency)`\)")


def default_limit(resource: Resource, machine: int, concurrency: int) -> int:
    """Commands seldom peak together, so each gets more than an equal part of the machine."""
    share = int(machine * _SHARES[resource] / concurrency**0.5)
    return max(share, min(_FLOORS[resource], machine // 2))


def format_amount(resource: Resource, amount: int) -> str:
    return f"{amount:,}" if resource == "processes" else format_size(amount)


def described(resource: Resource, amount: int) -> str:
    return f"{format_amount(resource, amount)} {'' if resource == 'processes' else 'of '}{resource}"


@dataclass(frozen=True)
class Breach:
    resource: Resource
    used: int
    limit: int | None
    """None if it was within its own limit, and the machine ran short."""

    def __str__(self) -> str:
        what = f"was stopped for using {described(self.resource, self.used)}"
        if self.limit is None:
            return f"{what} while the machine was running out (`limits.concurrency`)"
        over, limit = (
            format_amount(self.resource, n) for n in (self.used - self.limit, self.limit)
        )
        return f"{what}, {over} over the limit of {limit} (`sandbox.{self.resource}`)"


def remedy(ending: str) -> str | None:
    """What a person can do, if this is how a breach was told."""
    if not (named := _NAMED.search(ending)):
        return None
    crowded = named[1] == "limits.concurrency"
    return f"make room on the machine, or lower {named[1]}" if crowded else f"raise {named[1]}"
