"""What events and requests say about a change or a budget. Like `events`, a storage format."""

from typing import Literal

from nightcrew.core.spend import Measure
from nightcrew.core.tools import Verdict
from nightcrew.core.values import BlobId, GitId, Value

Scope = Literal["task", "coder", "reviewer", "run", "day"]


class Change(Value):
    """A snapshot as it would be delivered."""

    snapshot: GitId
    tree: GitId
    pack: BlobId
    diff: BlobId
    patch_id: str
    """The same for the same change on another base. An approval is bound to it."""
    files: tuple[str, ...]
    added: int
    removed: int


class TestResult(Value):
    command: str
    outcome: Literal["passed", "failed", "timed_out"]
    ending: str
    output: BlobId


class Round(Value):
    """One submission and what came of it."""

    change: Change
    summary: str
    revised: int
    at: float
    tests: TestResult | None = None
    verdict: Verdict | None = None


class Shortfall(Value):
    scope: Scope
    measure: Measure
    limit: float
    spent: float
    needed: float
