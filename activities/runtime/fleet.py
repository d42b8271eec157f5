"""What a worker does besides, where hosts share the journal."""

import asyncio
import logging
import uuid
from contextlib import suppress
from functools import partial
from pathlib import Path

from temporalio.worker import Worker

from activities.runtime.context import context
from nightcrew.core.names import safe_name
from nightcrew.core.planning.plans import host_queue
from nightcrew.host.files import remove_tree
from nightcrew.journal.db.database import NOT_NOW
from nightcrew.journal.task_hosts import host_of
from nightcrew.workspace.cache import discard_all

_ROUND = 5.0
_CLEARED = ".cleared-"
_log = logging.getLogger(__name__)


def with_host_queue(worker: Worker) -> list[Worker]:
    """`worker`, and a twin that takes the steps which are sent to this host alone."""
    if (host := context().host) is None:
        return [worker]
    config = worker.config()
    config.update({"task_queue": host_queue(worker.task_queue, host), "workflows": []})
    _log.info("This is the host %s, on the journal %s", host, context().home.journal)
    return [worker, Worker(**config)]


async def keep_clearing() -> None:
    while context().host:
        try:
            with suppress(*NOT_NOW):
                await asyncio.to_thread(_clear_workspaces)
        except Exception:  # Housekeeping must not end the worker.
            _log.exception("Clearing workspaces failed")
        await asyncio.sleep(_ROUND)


def _clear_workspaces() -> None:
    """A task or a run may have ended on another host, which cannot clear up here."""
    journal, root = context().journal, context().home.folder("workspaces")
    folders = {folder.name: folder for folder in root.iterdir()}
    for id in journal.run_ids(finished=0) if folders else ():
        if folder := folders.pop(safe_name(id), None):
            _clear_tasks(id, folder)
    for id in journal.run_ids() if folders else ():
        if (folder := folders.get(safe_name(id))) and journal.run(id).finished:
            with suppress(FileNotFoundError):  # In one move, since the run may be reopened.
                folder.rename(root / f"{_CLEARED}{uuid.uuid4().hex}")
    for folder in root.glob(f"{_CLEARED}*"):
        remove_tree(folder)


def _clear_tasks(id: str, folder: Path) -> None:
    journal = context().journal
    for task in journal.run(id).tasks.values():
        if any((folder / task.id).glob("*/*")):
            host = journal.ask(partial(host_of, run=id, work=task.id))
            if task.ended or host not in (None, context().host):
                discard_all(folder / task.id)
