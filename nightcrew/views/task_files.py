"""Reading a task's snapshots and diff from the journal, with no workspace."""

import os
from contextlib import AbstractContextManager

from nightcrew.core.errors import Unavailable
from nightcrew.core.review.submissions import current_submission
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.host.home import Home
from nightcrew.journal.store import Journal
from nightcrew.workspace.git.changes import ScratchRepo, open_scratch_repo
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.mirror import mirror_of
from nightcrew.workspace.git.repository import Repository


def task_diff(home: Home, journal: Journal, run: Run, task: Task) -> bytes:
    """A patch that `git apply` takes on the task's base commit."""
    run.check_unpruned("shown in full")
    if submission := current_submission(task):
        return journal.blob(submission.change.diff)
    start, latest = task.files.start, task.files.snapshot
    if not start or not latest or latest == start.snapshot:
        return b""
    with open_snapshots(home, journal, run, task) as scratch:
        return scratch.diff(scratch.deliverable(start.snapshot, latest))


def open_snapshots(
    home: Home, journal: Journal, run: Run, task: Task
) -> AbstractContextManager[ScratchRepo]:
    assert task.files.start
    repo = run.settings.repo
    try:
        mirror = mirror_of(home, Repository(repo, os.environ), task.files.start, journal.blob)
    except GitError as error:
        raise Unavailable(f"Cannot fetch the base commit from {repo}: {error}") from None
    return open_scratch_repo(mirror, [journal.blob(pack) for pack in task.files.packs])
