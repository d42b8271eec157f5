"""Which host takes a step, where several share the journal.

A task's steps go to the queue of the host that has its workspace. The first step of a `Task`
workflow goes to any host, which redirects it. If the task's host leaves a step waiting, that step
goes to any host too, and the task moves there.
"""

import logging
from datetime import timedelta
from pathlib import Path

from temporalio import activity
from temporalio.exceptions import ApplicationError

from activities.runtime.this_worker import this_worker
from nightcrew.core.planning.plans import Step
from nightcrew.core.state.run import Run
from nightcrew.journal.store import Transaction
from nightcrew.journal.task_hosts import host_of, place
from nightcrew.workspace.git.repository import is_url

_MOST_RETRIES = 300
"""Tries, a second apart. A limit in time would be used up by an outage, or by a long step."""
_log = logging.getLogger(__name__)


def claim(tx: Transaction, step: Step) -> str | None:
    """The host that is to take the step: this one, unless a live one has the task."""
    if (here := this_worker().host) is None:
        return None
    host = host_of(tx.connection, step.run, step.task)
    if host == here or host not in (None, step.host):
        return host
    require_repository(tx.run(step.run))
    if host:
        _log.info("Task %s of run %s moves here: %s does not answer", step.task, step.run, host)
    place(tx.connection, step.run, step.task, here)
    return here


def require_repository(run: Run) -> None:
    """Have Temporal retry the activity, so that a host that has `repo` can take it."""
    repo = run.settings.repo
    if this_worker().host is None or is_url(repo) or Path(repo).is_dir():
        return
    if activity.info().attempt <= _MOST_RETRIES:
        raise ApplicationError(
            f"{this_worker().host} has no folder {repo}, and leaves this to a host that has.",
            type="OutOfReach",
            next_retry_delay=timedelta(seconds=1),
        )
