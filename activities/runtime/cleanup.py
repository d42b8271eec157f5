"""Freeing disk space in the background: expired runs, and files that are no longer used."""

import logging
import time
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path

from activities.runtime.this_worker import this_worker
from nightcrew.core.names import safe_name
from nightcrew.host.files import remove_tree
from nightcrew.journal import pruning
from nightcrew.journal.db.database import NOT_NOW
from nightcrew.journal.task_hosts import host_of
from nightcrew.service.disk_space import trim
from nightcrew.service.embedded.log_files import trim_logs
from nightcrew.service.retention import Pruner
from nightcrew.workspace.cache import discard_all

_CLEARED = ".cleared-"
_RETRY_PRUNING = 6 * 3600.0
_retry_at: dict[str, float] = {}
"""When to try again, for each run that could not be pruned."""
_TRIM_EVERY = 3600.0
_trim_at = time.time() + 60  # Not while the worker starts.
_log = logging.getLogger(__name__)


def prune_expired() -> None:
    """Prune each run whose `retention.bodies` has passed."""
    journal, now = this_worker().journal, this_worker().journal.now()
    due = [id for id in pruning.expired(journal, now) if _retry_at.get(id, 0) <= now]
    pruner = Pruner(this_worker().home, journal, this_worker().variables)
    for id in pruner.prune(due).runs:
        _log.info("Pruned run %s (retention.bodies)", id)
    for id, reason in pruner.kept.items():
        _log.warning("Run %s is not pruned. %s", id, reason)
        _retry_at[id] = now + _RETRY_PRUNING


def trim_files() -> None:
    """It is timed by the wall clock, which goes on while a laptop sleeps."""
    global _trim_at
    home = this_worker().home
    trim_logs(home.path / "logs")
    if time.time() >= _trim_at:
        _trim_at = time.time() + _TRIM_EVERY
        clear_workspaces()
        for path in trim(home, this_worker().journal):
            _log.info("Trimmed %s", path)


def clear_workspaces() -> None:
    """A task or a run may have ended on another host, or its worker died before it cleared up."""
    journal, root = this_worker().journal, this_worker().home.folder("workspaces")
    folders = {folder.name: folder for folder in root.iterdir()}
    with suppress(*NOT_NOW):
        for id in journal.run_ids(finished=0) if folders else ():
            if folder := folders.pop(safe_name(id), None):
                _clear_tasks(id, folder)
        for id in journal.run_ids() if folders else ():
            if (folder := folders.get(safe_name(id))) and journal.run(id).finished:
                with suppress(FileNotFoundError):  # Renamed first, since the run may be reopened.
                    folder.rename(root / f"{_CLEARED}{uuid.uuid4().hex}")
    for folder in root.glob(f"{_CLEARED}*"):
        remove_tree(folder)


def _clear_tasks(id: str, folder: Path) -> None:
    journal = this_worker().journal
    for task in journal.run(id).tasks.values():
        if any((folder / task.id).glob("*/*")):
            host = journal.ask(partial(host_of, run=id, work=task.id))
            if task.ended or host not in (None, this_worker().host):
                discard_all(folder / task.id)
