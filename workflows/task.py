"""A stint of work on one task."""

from temporalio import workflow

from activities.bookkeeping import look_at_task
from nightcrew.core.planning.plans import TaskPicture, TaskRef
from workflows.policies import history_is_long, keep_books, take, until


@workflow.defn(name="Task")
class Task:
    """Takes steps until the task ends, needs a person or must rest, or its history is long.

    It keeps nothing of its own, so the next stint carries on from the journal.
    """

    def __init__(self) -> None:
        self._nudged = False
        self._winding_down = False

    @workflow.run
    async def run(self, task: TaskRef) -> None:
        picture = await keep_books(look_at_task, task)
        merging = picture.merging
        while picture.step:
            if picture.wait:
                await until(lambda: self._nudged or self._winding_down, picture.wait)
                if self._winding_down:
                    return
            self._nudged = False
            picture = await take(picture.step)
            # `Run` hands on the turn to merge, and a slot for any rework, only when a stint ends.
            turned = picture.merging != merging
            if turned or self._may_wind_down(picture) or history_is_long(picture.history_events):
                return

    def _may_wind_down(self, picture: TaskPicture) -> bool:
        """A turn's tool calls are finished by the code that began the turn."""
        mid_turn = picture.step is not None and picture.step.does == "tool"
        return self._winding_down and not (mid_turn and workflow.patched("whole-turns"))

    @workflow.signal
    def nudge(self) -> None:
        """The journal has news, which may make a wait pointless."""
        self._nudged = True

    @workflow.signal
    def wind_down(self) -> None:
        self._winding_down = True
