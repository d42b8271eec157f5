"""A task's change, whether it was delivered or not."""

from nightcrew.core.state import Run, Task
from nightcrew.host.home import Home
from nightcrew.journal.store import Journal
from nightcrew.views.files import bench_of


def task_diff(home: Home, journal: Journal, run: Run, task: Task) -> bytes:
    """A patch that `git apply` takes on the task's base commit."""
    run.check_unpruned("shown in full")
    if not task.start or not task.snapshot or task.snapshot == task.start.snapshot:
        return journal.blob(task.rounds[-1].change.diff) if task.status == "done" else b""
    change = task.rounds[-1].change if task.rounds else None
    if change and (task.status == "done" or change.snapshot == task.snapshot):
        return journal.blob(change.diff)
    with bench_of(home, journal, run, task) as bench:
        return bench.diff(bench.deliverable(task.start.snapshot, task.snapshot))
