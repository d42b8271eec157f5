"""What a run left behind, as plain data from independent sources."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Json = dict[str, Any]
SUBSCRIPTION = "openai-codex:scripted"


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
    tokens: int
    fault: str | None = None
    subscribed: bool = False
    resets: float = 0
    """If a usage limit refused it, when that ends."""
    uses_up: bool = False
    """It is the first call that the limit refused."""
    asked: bool = False
    """Whether its conversation holds the coder's question."""
    answers: Sequence[str] = ()
    """For each answer that its conversation holds, the task that it was meant for."""


@dataclass
class Pull:
    """A pull request, as the forge has it."""

    number: int
    branch: str
    body: str
    is_open: bool = True
    comments: Sequence[str] = ()
    """The maintainer's."""
    replies: list[str] = field(default_factory=list)
    duplicates: int = 0
    """How often the forge was asked to open it again, and refused."""

    @property
    def task(self) -> str:
        return self.branch.rpartition("/")[2]


@dataclass(frozen=True)
class Approval:
    subject: str
    """As in `Evidence.happened`."""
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
    happened: Sequence[str]
    """By git and the effects' own log, each `merge TASK`, `push TASK TREE` and `effect NAME`."""
    approvals: Sequence[Approval]
    grants: Sequence[tuple[float, float]]
    """When, and how many dollars: the budget, then each top-up."""
    calls: Sequence[Call]
    events: Sequence[Json]
    deliveries: Sequence[Delivery]
    sightings: Sequence[Sighting]
    commands: Sequence[str]
    """Those of agents, tests and effects that are still in the process table."""
    questions: Mapping[str, bool]
    """Each task that is scripted to ask, and whether it then waits."""
    pulls: Sequence[Pull] = ()

    def of(self, *kinds: str) -> list[Json]:
        return [event for event in self.events if event["kind"] in kinds]

    @property
    def finished(self) -> bool:
        return bool(self.of("run.finished"))
