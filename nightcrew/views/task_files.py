"""Reading a task's snapshots and diff from the journal, with no workspace."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import NamedTuple

from nightcrew.core.errors import Problem, Unavailable
from nightcrew.core.review.submissions import current_submission
from nightcrew.core.state.events import Prepared
from nightcrew.core.state.evidence import Change
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.host.home import Home
from nightcrew.journal.store import Journal
from nightcrew.workspace.git.changes import ScratchRepo, open_scratch_repo
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.comparison import Patch
from nightcrew.workspace.git.mirror import Mirror, mirror_of
from nightcrew.workspace.git.repository import Repository

UNREADABLE = (GitError, Problem, OSError)
"""What a view may meet when the repository, its mirror or the run's bodies are gone."""


class Version(NamedTuple):
    """A change that a task submitted, and the commit on which it made that."""

    start: Prepared
    change: Change

    @classmethod
    def of(cls, task: Task) -> "Version":
        assert task.files.start
        return cls(task.files.start, task.checks.rounds[-1].change)

    @property
    def patch(self) -> Patch:
        return Patch(self.start.commit, self.change.tree)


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


def open_versions(
    home: Home, journal: Journal, run: Run, versions: Sequence[Version]
) -> AbstractContextManager[ScratchRepo]:
    """It never waits for the network, so the mirror of a URL must be here already."""
    repository = Repository(run.settings.repo, os.environ)
    for start in {version.start.commit: version.start for version in versions}.values():
        own = start.user_commit
        mirror = Mirror(home, repository, own)
        if not (repository.path or (mirror.path / "refs/kept" / own).exists()):
            raise Unavailable(f"This machine has no copy of commit {own[:10]}.")
        mirror = mirror_of(home, repository, start, journal.blob)
    return open_scratch_repo(mirror, [journal.blob(version.change.pack) for version in versions])
