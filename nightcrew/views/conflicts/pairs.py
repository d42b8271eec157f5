"""Asking git which pairs of a run's changes conflict. Its answers are kept beside the mirror."""

import json
import os
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import combinations
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from nightcrew.core.planning.dependencies import ancestors
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.values import GitId, digest
from nightcrew.host.home import Home
from nightcrew.journal.store import Journal
from nightcrew.views.task_files import UNREADABLE, Version, open_versions
from nightcrew.workspace.git.comparison import Comparison
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.repository import Repository

_TIMEOUT = 5.0
"""Seconds. The pairs that are left stay undecided until the next call."""


class Pair(NamedTuple):
    a: str
    b: str
    files: list[str]
    decided: bool = True
    """If not, `files` are only those that both change."""


def conflicting_pairs(
    home: Home, journal: Journal, run: Run, tasks: Sequence[Task], merged: Mapping[str, GitId]
) -> list[Pair]:
    """`merged` has the commit that brought in each of `tasks` that is in the base already."""
    candidates = [p for p in _overlapping(run, tasks) if not (p.a in merged and p.b in merged)]
    if not candidates:
        return []
    versions = {task.id: Version.of(task) for task in tasks}
    names = {id: digest(version.patch, merged.get(id)) for id, version in versions.items()}
    known: dict[str, list[str]] = {}
    with suppress(*UNREADABLE):
        cache = _cache_of(home, run)
        known = _read(cache)
        if new := [p for p in candidates if names[p.a] + names[p.b] not in known]:
            run.check_unpruned("compared")
            for pair in _decide(home, journal, run, new, versions, merged):
                known[key := names[pair.a] + names[pair.b]] = pair.files
                cache.parent.mkdir(exist_ok=True)
                with cache.open("a") as lines:
                    lines.write(json.dumps([key, pair.files]) + "\n")
    answers = ((pair, known.get(names[pair.a] + names[pair.b])) for pair in candidates)
    return [Pair(p.a, p.b, files) if files else p for p, files in answers if files != []]


def _overlapping(run: Run, tasks: Sequence[Task]) -> Iterator[Pair]:
    """Those that change the same file, or where one has a file and the other a folder."""
    files, folders = defaultdict[str, list[int]](list), defaultdict[str, set[int]](set)
    for n, task in enumerate(tasks):
        for path in task.checks.rounds[-1].change.files:
            files[path].append(n)
            for folder in PurePosixPath(path).parents:
                folders[str(folder)].add(n)
    shared = defaultdict[tuple[int, int], list[str]](list)
    for path, owners in files.items():
        for both in combinations(sorted({*owners, *folders.get(path, ())}), 2):
            shared[both].append(path)
    under = {task.id: set(ancestors(run, task)) for task in tasks} if shared else {}
    for (m, n), paths in sorted(shared.items()):
        a, b = tasks[m].id, tasks[n].id
        if a not in under[b] and b not in under[a]:
            yield Pair(a, b, paths, decided=False)


def _decide(
    home: Home,
    journal: Journal,
    run: Run,
    pairs: list[Pair],
    versions: Mapping[str, Version],
    merged: Mapping[str, GitId],
) -> Iterator[Pair]:
    needed = {id: versions[id] for pair in pairs for id in (pair.a, pair.b)}
    with open_versions(home, journal, run, list(needed.values())) as scratch:
        comparison, deadline = Comparison(scratch), time.monotonic() + _TIMEOUT
        for a, b, _, _ in pairs:
            if time.monotonic() > deadline:
                return
            rebased = any(
                first in merged and scratch.git.holds(needed[then].start.commit, merged[first])
                for first, then in ((a, b), (b, a))
            )
            files = [] if rebased else comparison.conflicts(needed[a].patch, needed[b].patch)
            yield Pair(a, b, files)


def _cache_of(home: Home, run: Run) -> Path:
    mirror = Mirror(home, Repository(run.settings.repo, os.environ), run.pins.commit)
    return mirror.path / "conflicts" / digest(run.id)


def _read(cache: Path) -> dict[str, list[str]]:
    known = {}
    for line in cache.read_bytes().splitlines() if cache.exists() else ():
        with suppress(ValueError):  # Its writer was cut off.
            key, files = json.loads(line)
            known[key] = files
    return known
