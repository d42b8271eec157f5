"""What a task must do because of those that it is `after`. See also `Run.awaited`."""

from nightcrew.core.planning.tester import pending_for_tester
from nightcrew.core.state.events import LeftBehind, TaskRetried, TaskSkipped
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task


def failed_predecessor(run: Run, task: Task) -> Task | None:
    return next((t for t in run.followed(task) if t.status in ("shelved", "skipped")), None)


def pending_for_dependencies(run: Run, task: Task) -> TaskSkipped | TaskRetried | LeftBehind | None:
    if task.writes_tests:
        return pending_for_tester(run, task)
    failed = failed_predecessor(run, task)
    if task.status == "skipped":
        return TaskRetried(task=task.id) if task.skipped_for and not failed else None
    if failed and not task.ended:
        reason = f"It is after {failed.id}, which is {failed.status}."
        return TaskSkipped(task=task.id, reason=reason, follows=failed.id)
    if task.accepted and not task.delivery.merged and (moved := _moved(run, task)):
        return LeftBehind(task=task.id, reason=f"The work of {', '.join(moved)} has changed.")
    return None


def _moved(run: Run, task: Task) -> list[str]:
    """The tasks whose work is not what this one stands on, once that work has settled."""
    follows, earlier = task.follows, run.followed(task)
    if not all(other.written for other in earlier):
        return []
    moved = [
        t.id for t in earlier if t.id not in follows or follows[t.id].commit != t.delivery.commit
    ]
    return moved + [id for id in follows if id not in task.spec.after]


def unreleased(run: Run, task: Task) -> list[str]:
    """The tasks whose work it stands on, and which the gate has not let out in that form.

    That work is in the history of any branch of this task's, so none may be written.
    """
    return [
        id
        for id, work in task.follows.items()
        if work.patch_id not in run.tasks[id].delivery.released
    ]
