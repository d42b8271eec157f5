"""A task as it stood at a checkpoint, and the events that brought it there."""

from collections.abc import Iterable
from dataclasses import dataclass

from nightcrew.core.errors import BadInput
from nightcrew.core.fold.run import apply
from nightcrew.core.state import events as e
from nightcrew.core.state.checkpoints import Checkpoint
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task

_PART_OF_A_CALL = e.Submitted | e.GaveUp | e.Reviewed | e.TestsTried | e.Delegated | e.Answered
"""These follow the result of the call that caused them, and belong to its turn."""


@dataclass(frozen=True)
class Past:
    checkpoint: Checkpoint
    run: Run
    records: list[e.Record]
    """The task's own."""

    @property
    def task(self) -> Task:
        return self.run.tasks[self.checkpoint.task]


def rewind(now: Run, records: Iterable[e.Record], checkpoint: Checkpoint) -> Past:
    """`checkpoint` is one that `find_checkpoint` has found in the run as it is `now`."""
    run, own, reached = None, [], False
    for record in records:
        if reached and not isinstance(record.event, _PART_OF_A_CALL):
            break
        run = apply(run, record)
        if getattr(record.event, "task", None) == checkpoint.task:
            own.append(record)
            task = run.tasks[checkpoint.task]
            reached = (
                bool(task.files.start)
                and task.agents.turns == checkpoint.turn
                and run.fork == now.fork
            )
    if not (run and reached):
        raise BadInput(
            f"There is no `{checkpoint}` in run {now.id}: the task's workspace was never set up."
        )
    return Past(checkpoint, run, own)
