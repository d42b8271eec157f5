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
    """The event that opened it. With `kind`, this names it for good."""
    status: str
    """A run's or a task's own. Otherwise `ok`, `failed` or `running`."""
    started: datetime
    ended: datetime | None
    """None while it may go on."""
    spent: SpendView
    """Its own and its children's. `seconds` is working time."""
    cache_write_tokens: int = 0
    detail: str = ""
    turn: int | None = None
    checkpoint: str | None = None
    """What `context` takes to show this turn's, step's or attempt's request."""
    does: str | None = None
    role: str | None = None
    model: str | None = None
    conversation: int | None = None
    """Of a call to a model. It counts the task's conversations from 1."""
    tool: str | None = None
    outcome: str | None = None
    """In a word: a fault, how a reply ended, how the tests went, or how a person answered."""
    turns: int | None = None
    """Of a task: how many it has begun, whichever of them are among its children."""
    added: int | None = None
    """Of a turn: the tokens by which its request outgrew its conversation's one before."""
    jump: bool = False
    children: tuple["Node", ...] = ()

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()
