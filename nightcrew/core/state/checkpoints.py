"""Naming a moment of a task: `TASK@N` is its turn N, and `TASK@N.A` one attempt at that turn."""

import re

from nightcrew.core.approvals.decisions import find_task
from nightcrew.core.errors import BadInput
from nightcrew.core.state.events import RunForked
from nightcrew.core.state.run import Run
from nightcrew.core.text import count, one_line
from nightcrew.core.values import Value

_WRITTEN = re.compile(r"([^@\s]{1,200})@([0-9]{1,9})(?:\.([1-9][0-9]{0,8}))?")


class Checkpoint(Value):
    task: str
    turn: int
    """Turns count from 1, a compaction among them. 0 is the task before its first turn."""
    attempt: int | None = None
    """Counts the turn's attempts to call the model from 1. None is the last that sent anything."""

    def __str__(self) -> str:
        return f"{self.task}@{self.turn}" + (f".{self.attempt}" if self.attempt else "")


def parse_checkpoint(written: str, *, attempts: bool = False) -> Checkpoint:
    """Read `TASK@N`, or with `attempts` also `TASK@N.A`."""
    found = _WRITTEN.fullmatch(written)
    if found is None:
        raise BadInput(
            f"`{one_line(written)}` is not a checkpoint. Write TASK@N, such as `slugs@3` for "
            "turn 3 of the task `slugs`. `nightcrew trace RUN` lists them."
        )
    turn = Checkpoint(task=found[1], turn=int(found[2]))
    if found[3] and not attempts:
        raise BadInput(f"`{one_line(written)}` names one attempt. Name the whole turn: `{turn}`.")
    return turn.but(attempt=int(found[3])) if found[3] else turn


def find_checkpoint(run: Run, written: str) -> Checkpoint:
    """A checkpoint that the run has: the end of a turn, or with 0 the start of the task."""
    checkpoint = parse_checkpoint(written)
    task = find_task(run, checkpoint.task)
    if checkpoint.turn > task.agents.turns:
        raise BadInput(
            f"There is no `{checkpoint}` in run {run.id}: the task has finished "
            f"{count(task.agents.turns, 'turn')}."
        )
    if run.fork and checkpoint.turn < run.fork.turn:
        raise inherited(run.fork, checkpoint)
    return checkpoint


def inherited(fork: RunForked, checkpoint: Checkpoint) -> BadInput:
    return BadInput(
        f"`{checkpoint}` is in the run that this was forked from: {fork.origin} {checkpoint}"
    )


def turn_of(step: str) -> int:
    """The turn in a step's key, which is `conversation.turn.step`."""
    return int(step.split(".")[1])
