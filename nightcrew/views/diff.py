"""A task's change, whether it was delivered or not."""

import os

from nightcrew.core.errors import Unavailable
from nightcrew.core.state import Run, Task
from nightcrew.host.home import Home
from nightcrew.journal.store import Journal
from nightcrew.workspace.changes import open_bench
from nightcrew.workspace.git import GitError
from nightcrew.workspace.mirror import mirror_of
from nightcrew.workspace.repository import Repository


def task_diff(home: Home, journal: Journal, run: Run, task: Task) -> bytes:
    """A patch that `git apply` takes on the task's base commit."""
    run.check_unpruned("shown in full")
    if not task.start or not task.snapshot or task.snapshot == task.start.snapshot:
        return journal.blob(task.rounds[-1].change.diff) if task.status == "done" else b""
    change = task.rounds[-1].change if task.rounds else None
    if change and (task.status == "done" or change.snapshot == task.snapshot):
        return journal.blob(change.diff)
    try:
        mirror = mirror_of(
            home, Repository(run.settings.repo, os.environ), task.start, journal.blob
        )
    except GitError as error:
        raise Unavailable(
            f"The base commit cannot be had from {run.settings.repo}: {error}"
        ) from None
    with open_bench(mirror, [journal.blob(pack) for pack in task.packs]) as bench:
        return bench.diff(bench.deliverable(task.start.snapshot, task.snapshot))
