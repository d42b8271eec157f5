"""What people have done with a run's branches, quickly enough for a page that is polled."""

import os
import threading
import time
from dataclasses import dataclass, field

from nightcrew.core.state.run import Run
from nightcrew.host.home import Home
from nightcrew.journal.store import Journal
from nightcrew.views.landings import Landings, find_landings
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.repository import Repository

_TIMEOUT = 5.0
"""Seconds. After that a view goes on with what was last known, while the lookup continues."""
_REMOTE_EVERY = 60
_RUNS_KEPT = 64


@dataclass
class _Lookup:
    stamp: object
    found: Landings
    deadline: float = field(default_factory=lambda: time.monotonic() + _TIMEOUT)
    over: threading.Event = field(default_factory=threading.Event)


_lookups: dict[tuple[Home, str], _Lookup] = {}
_lock = threading.Lock()


def landings_of(home: Home, journal: Journal, run: Run) -> Landings:
    """For the done tasks that nightcrew has not merged itself."""
    theirs = {t.id: t for t in run.backlog if t.status == "done" and not t.delivery.merged}
    if not theirs:
        return {}
    key, commits = (home, run.id), [task.delivery.commit for task in theirs.values()]
    stamp = (commits, _repository_stamp(run))
    with _lock:
        lookup = _lookups.pop(key, None)
        if lookup is None or (lookup.stamp != stamp and lookup.over.is_set()):
            lookup = _Lookup(stamp, lookup.found if lookup else {})
            arguments = (lookup, home, journal, run.but(tasks=theirs))
            threading.Thread(target=_find, args=arguments, daemon=True).start()
        _lookups[key] = lookup
        if len(_lookups) > _RUNS_KEPT:
            del _lookups[next(iter(_lookups))]
    lookup.over.wait(lookup.deadline - time.monotonic())
    return {id: landing for id, landing in lookup.found.items() if id in theirs}


def _find(lookup: _Lookup, home: Home, journal: Journal, run: Run) -> None:
    try:
        lookup.found = find_landings(home, journal, [run])[run.id]
    finally:
        lookup.over.set()


def _repository_stamp(run: Run) -> object:
    """It differs whenever the answer may. A remote can only be asked again."""
    repository = Repository(run.settings.repo, os.environ)
    remote = repository.path is None or run.settings.deliver == "pull-request"
    try:
        refs = repository.path and repository.git.ask("show-ref")
    except (GitError, OSError):
        refs = None
    return hash(refs), remote and time.time() // _REMOTE_EVERY
