"""What takes the space on this machine, and trimming what can be had again."""

import os
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache, partial
from itertools import chain
from pathlib import Path

from nightcrew.core.names import safe_name
from nightcrew.core.state import events as e
from nightcrew.core.values import GitId
from nightcrew.host.files import SCRATCH, remove_tree, try_lock
from nightcrew.host.home import Home
from nightcrew.host.programs import programs_folder, superseded_programs
from nightcrew.journal import pruning
from nightcrew.journal.store import Journal
from nightcrew.workspace.git.mirror_trimming import trim_mirrors
from nightcrew.workspace.sandbox.limits.disk import size_of
from nightcrew.workspace.setup.downloads import trim_downloads
from nightcrew.workspace.setup.results import trim_results

_WEEK, _MONTH = 7 * 86_400, 30 * 86_400
_PARTS = ("workspaces", "caches", "mirrors", "temporal", "logs")


def space_used(home: Home) -> dict[str, int]:
    """Bytes on this machine, so not those of a Postgres journal."""
    used = dict.fromkeys(("journal", *_PARTS, "other"), 0)
    for path in home.path.iterdir():
        part = "journal" if path.name.startswith("journal.db") else path.name
        used[part if part in used else "other"] += size_of(path.resolve())
    return used | {"programs": size_of(programs_folder())}


def trim(home: Home, journal: Journal) -> Iterator[Path]:
    """What it has removed or made smaller."""
    now = time.time()
    yield from trim_downloads(home.folder("caches"))
    yield from trim_results(home.folder("caches"))
    # A run uses its commits after it starts, and so do the submodules that no event names.
    unused = min(now, pruning.oldest_start(journal) or now) - _MONTH
    yield from trim_mirrors(home.folder("mirrors"), unused, cache(partial(_commits, journal)))
    runs = set(map(safe_name, journal.run_ids()))
    strays = [folder for folder in home.folder("workspaces").iterdir() if folder.name not in runs]
    left = list(filter(_holds_workspaces, [*strays, *home.path.glob("hidden/*")]))
    for temporary in (Path(tempfile.gettempdir()), home.path / "scratch"):
        left += temporary.glob(f"{SCRATCH}*")
    yield from _remove_idle(left, now - _WEEK)
    marks = chain(*map(home.path.glob, ("troubles/*", "service/effect-*.lock", "service/used-*")))
    yield from _remove_idle([*marks, *superseded_programs()], now - _MONTH)
    for link in Path("/tmp").glob("nightcrew-*"):  # srt's name for a workspace's TMPDIR.
        with suppress(OSError):
            if link.readlink().is_relative_to(home.path) and not link.exists():
                link.unlink()


def _holds_workspaces(folder: Path) -> bool:
    """The home's folders may be links to places where the user keeps other things too."""
    signs = (".pristine-*", "*/.pristine-*", "*/coder/[0-9]*/lock")
    return any(any(folder.glob(sign)) for sign in signs)


def _commits(journal: Journal) -> set[GitId]:
    """Those that a run can be rewound to. Earlier versions did not record their use of a commit."""
    commits = set()
    for run in (run for id in journal.run_ids() if not (run := journal.run(id)).pruned):
        commits.add(run.pins.commit)
        for event in (record.event for record in journal.records(run.id)):
            start = event.start if isinstance(event, e.Rebased) else event
            if isinstance(start, e.Prepared):
                commits |= {start.commit, start.user_commit}
    return commits


def _remove_idle(paths: Iterable[Path], before: float) -> Iterator[Path]:
    for path in paths:
        with suppress(OSError):
            if path.is_symlink() or path.stat().st_uid != os.getuid() or _last_use(path) > before:
                continue
            if path.is_dir():
                remove_tree(path)
            elif (lock := try_lock(path)) is not None:
                with os.fdopen(lock):
                    path.unlink()
            if not path.exists():
                yield path


def _last_use(path: Path) -> float:
    """Each command rewrites its workspace's marker, and running a program reads it."""
    written = [each.stat().st_mtime for each in (path, *path.glob("*/*/*/marker"))]
    return max([*written, *(each.stat().st_atime for each in path.glob("bin/*") if each.exists())])
