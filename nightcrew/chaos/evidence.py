"""What a run left behind, as plain data from independent sources."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Call:
    """A request, as the model server logged it."""

    at: float
    run: str
    task: str
    role: str
    turn: int
    system: str
    usd: float
    fault: str | None = None


@dataclass(frozen=True)
class Approval:
    subject: str
    """`merge TASK` or `effect NAME`."""
    too_late: bool
    """It had happened before anyone said yes."""


@dataclass(frozen=True)
class Delivery:
    """A step that a workflow scheduled, from Temporal's history."""

    task: str
    key: str
    attempts: int
    next: Json | None
    """The step that the workflow was told to take next."""


@dataclass(frozen=True)
class Sighting:
    """The workflow's status, while the journal's last event was `seq`."""

    seq: int
    status: Json


@dataclass(frozen=True)
class Evidence:
    wanted: Mapping[str, str]
    """Each task's file, as its commands write it when each runs once."""
    delivered: Mapping[str, str]
    commits: Sequence[str]
    """The task of each commit that reached the base."""
    effects: Sequence[str]
    """The effects' own log: a name for each time that one happened."""
    approvals: Sequence[Approval]
    grants: Sequence[tuple[float, float]]
    """When, and how many dollars: the budget, then each top-up."""
    calls: Sequence[Call]
    events: Sequence[Json]
    deliveries: Sequence[Delivery]
    sightings: Sequence[Sighting]
    commands: Sequence[str]
    """Those of agents, tests and effects that are still in the process table."""

    def of(self, *kinds: str) -> list[Json]:
        return [event for event in self.events if event["kind"] in kinds]

    @property
    def happened(self) -> set[str]:
        return {f"merge {t}" for t in self.commits} | {f"effect {e}" for e in self.effects}
