"""A task's files as they stood, written to a folder."""

from dataclasses import replace
from pathlib import Path

from nightcrew.core.errors import BadInput, Unavailable
from nightcrew.core.state.past import Past
from nightcrew.host.home import Home
from nightcrew.journal.store import Journal
from nightcrew.views.task_files import open_snapshots
from nightcrew.workspace.git.command import GitError, nul_split
from nightcrew.workspace.snapshots.snapshots import EXACT_BYTES


def check_out(home: Home, journal: Journal, past: Past, folder: Path) -> int:
    """Returns how many files there are."""
    task = past.task
    assert task.files.snapshot
    with open_snapshots(home, journal, past.run, task) as scratch:
        _make_empty(folder)
        git = replace(scratch.git, cwd=folder)
        Path(str(git.git_dir), "info/attributes").write_text(EXACT_BYTES)
        try:
            git("read-tree", task.files.snapshot)
            git("checkout-index", "--all")
        except GitError as error:
            raise Unavailable(f"Not all files could be written to {folder}: {error}") from None
        return len(nul_split(git("ls-files", "-z")))


def _make_empty(folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        occupied = any(folder.iterdir())
    except OSError as error:
        raise BadInput(f"Cannot make the folder {folder}: {error.strerror}.") from None
    if occupied:
        raise BadInput(f"{folder} is not empty. Name a new folder, so that nothing is overwritten.")
