"""A task's snapshots, made readable with no workspace."""

import os
from contextlib import AbstractContextManager

from nightcrew.core.errors import Unavailable
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.host.home import Home
from nightcrew.journal.store import Journal
from nightcrew.workspace.git.changes import ScratchRepo, open_scratch_repo
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.mirror import mirror_of
from nightcrew.workspace.git.repository import Repository


def bench_of(
    home: Home, journal: Journal, run: Run, task: Task
) -> AbstractContextManager[ScratchRepo]:
    assert task.files.start
    repo = run.settings.repo
    try:
        mirror = mirror_of(home, Repository(repo, os.environ), task.files.start, journal.blob)
    except GitError as error:
        raise Unavailable(f"The base commit cannot be had from {repo}: {error}") from None
    return open_scratch_repo(mirror, [journal.blob(pack) for pack in task.files.packs])
