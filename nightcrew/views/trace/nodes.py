"""The nodes of a trace."""

from collections.abc import Iterator
from datetime import datetime
from typing import Literal

from nightcrew.core.values import Value
from nightcrew.views.status import SpendView

NodeKind = Literal["run", "task", "turn", "step", "attempt", "effect", "request", "note"]


class Node(Value):
    """A run holds tasks, effects and requests. A task holds turns, notes, requests and the steps
    between turns. A turn holds steps. A step holds its attempts, if it took several."""

    kind: NodeKind
    name: str
    """One line for people."""
    seq: int
    """The event that opened it. With `kind`, this is a stable id."""
    status: str
    """A run's or a task's own. Otherwise `ok`, `failed` or `running`."""
    started: datetime
    ended: datetime | None
    """None until it has ended."""
    spent: SpendView
    """Its own and its children's. `seconds` is working time."""
    cache_write_tokens: int = 0
    detail: str = ""
    turn: int | None = None
    checkpoint: str | None = None
    """The argument of `nightcrew context` that shows its request."""
    does: str | None = None
    role: str | None = None
    model: str | None = None
    conversation: int | None = None
    """For a model call: which of the task's conversations it is in, counted from 1."""
    tool: str | None = None
    outcome: str | None = None
    """In a word: a fault, how a reply ended, how the tests went, or how a person answered."""
    turns: int | None = None
    """For a task: how many turns it has begun, including those not among its children."""
    added: int | None = None
    """For a turn: how many more tokens its request had than the previous one."""
    jump: bool = False
    children: tuple["Node", ...] = ()

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()
