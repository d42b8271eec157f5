"""What people have done with a run's branches, quickly enough for a page that is polled."""

import os
import threading
import time
from dataclasses import dataclass, field

from nightcrew.core.state.run import Run
from nightcrew.host.home import Home
from nightcrew.journal.store import Journal
from nightcrew.views.metrics.landed import Landings, find_landings
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.repository import Repository

_PATIENCE = 5.0
"""Seconds. After that a view goes on with what was last known, and the look goes on without it."""
_REMOTE_EVERY = 60
_RUNS_KEPT = 64


@dataclass
class _Look:
    stamp: object
    found: Landings
    deadline: float = field(default_factory=lambda: time.monotonic() + _PATIENCE)
    over: threading.Event = field(default_factory=threading.Event)


_looks: dict[tuple[Home, str], _Look] = {}
_lock = threading.Lock()


def landings_of(home: Home, journal: Journal, run: Run) -> Landings:
    """For the done tasks that nightcrew has not merged itself."""
    theirs = {t.id: t for t in run.backlog if t.status == "done" and not t.delivery.merged}
    if not theirs:
        return {}
    key, commits = (home, run.id), [task.delivery.commit for task in theirs.values()]
    stamp = (commits, _repository_stamp(run))
    with _lock:
        look = _looks.pop(key, None)
        if look is None or (look.stamp != stamp and look.over.is_set()):
            look = _Look(stamp, look.found if look else {})
            arguments = (look, home, journal, run.but(tasks=theirs))
            threading.Thread(target=_find, args=arguments, daemon=True).start()
        _looks[key] = look
        if len(_looks) > _RUNS_KEPT:
            del _looks[next(iter(_looks))]
    look.over.wait(look.deadline - time.monotonic())
    return {id: landing for id, landing in look.found.items() if id in theirs}


def _find(look: _Look, home: Home, journal: Journal, run: Run) -> None:
    try:
        look.found = find_landings(home, journal, [run])[run.id]
    finally:
        look.over.set()


def _repository_stamp(run: Run) -> object:
    """It differs whenever the answer may. A remote can only be asked again."""
    repository = Repository(run.settings.repo, os.environ)
    remote = repository.path is None or run.settings.deliver == "pull-request"
    try:
        refs = repository.path and repository.git.ask("show-ref")
    except (GitError, OSError):
        refs = None
    return hash(refs), remote and time.time() // _REMOTE_EVERY
