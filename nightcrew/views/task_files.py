"""A task's change, whether it was delivered or not."""

from nightcrew.core.review.submissions import current_submission
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.host.home import Home
from nightcrew.journal.store import Journal
from nightcrew.views.files import bench_of


def task_diff(home: Home, journal: Journal, run: Run, task: Task) -> bytes:
    """A patch that `git apply` takes on the task's base commit."""
    run.check_unpruned("shown in full")
    if submission := current_submission(task):
        return journal.blob(submission.change.diff)
    if (
        not task.files.start
        or not task.files.snapshot
        or task.files.snapshot == task.files.start.snapshot
    ):
        return b""
    with bench_of(home, journal, run, task) as scratch:
        return scratch.diff(scratch.deliverable(task.files.start.snapshot, task.files.snapshot))
