"""Showing a run's progress until it ends or needs a person, for `run`, `wait` and `demo`."""

import asyncio
import time
from collections.abc import Callable
from contextlib import nullcontext, suppress

from rich.console import Group
from rich.live import Live
from rich.text import Text
from temporalio.client import WorkflowExecutionStatus

from nightcrew.cli.session import Session
from nightcrew.cli.terminal import grid, print_json, progress, say, show, warn
from nightcrew.core.errors import Unavailable
from nightcrew.core.planning.plans import is_idle
from nightcrew.core.state.run import Run
from nightcrew.core.text import printable
from nightcrew.host.retry_causes import retry_cause_of
from nightcrew.service.client import Temporal
from nightcrew.service.embedded import control
from nightcrew.service.embedded.record import read_record
from nightcrew.views.links import run_argument
from nightcrew.views.report.progress import task_row, task_table
from nightcrew.views.report.report import headline, report
from nightcrew.views.status import exit_code, view_run

_POLL = 0.15
_CHECK_SERVICE_EVERY = 3.0


def follow(
    session: Session, id: str, temporal: Temporal, on_poll: Callable[[Run], None] | None = None
) -> Run:
    lines, checked = _LogLines(), time.monotonic()
    with Live(console=progress, transient=True) if progress.is_terminal else nullcontext() as live:
        while True:
            run, problem = session.journal.run(id), retry_cause_of(session.home, id)
            if temporal.ui:
                problem = problem or control.service_failure(session.home)
            if live:
                top = Text(printable(problem or headline(run)), "red" if problem else "bold")
                live.update(Group(top, grid(task_table(run, most=max(progress.height - 4, 3)))))
            else:
                lines.print_changes(run, problem)
            if is_idle(run):
                return run
            if on_poll:
                on_poll(run)
            if time.monotonic() - checked > _CHECK_SERVICE_EVERY:
                found = _check_service(session, id, temporal)
                if isinstance(found, str):
                    warn(f"{found} To continue: nightcrew wait {run_argument(run)}")
                    return run
                temporal, checked = found, time.monotonic()
            time.sleep(_POLL)


def print_result(session: Session, run: Run, as_json: bool) -> int:
    """Returns the exit code."""
    if as_json:
        print_json(view_run(run, session.home))
    else:
        show(report(session.journal, run, session.home))
    return exit_code(run)


def _check_service(session: Session, id: str, temporal: Temporal) -> Temporal | str:
    """Restart a service or workflow that crashed. If a person ended it, return a message."""
    with suppress(Unavailable):
        if temporal.ui:
            supervised = control.is_supervised(session.home)
            if control.was_taken_down(session.home):
                return "The service was taken down."
            if not (supervised and (record := read_record(session.home))):
                return session.wake(id)
            if record.address != temporal.address:  # To wake it would revive a terminated run.
                temporal = asyncio.run(Temporal.connect(session.home))
                session.send_variables(id, session.journal.run(id).pins, path=False)
        state = asyncio.run(temporal.state_of(id))
        if state in (None, WorkflowExecutionStatus.COMPLETED):
            return session.wake(id)
        if state != WorkflowExecutionStatus.RUNNING:
            return f"The workflow has ended ({asyncio.run(temporal.failure_of(id))})."
    return temporal


class _LogLines:
    """Progress for a log file: a line whenever a task's state changes."""

    def __init__(self) -> None:
        self._last: dict[str | None, object] = {}

    def print_changes(self, run: Run, problem: str | None) -> None:
        if self._changed(None, problem) and problem:
            say(problem)
        for task in run.tasks.values():
            state = (task.status, task.phase, task.agents.turns, task.reason)
            if task.status != "queued" and self._changed(task.id, state):
                id, status, turns, tokens, cost, note = task_row(run, task)
                say(f"{id}: {status}, turn {turns}, {tokens} tokens, {cost}. {note}".strip())

    def _changed(self, key: str | None, state: object) -> bool:
        changed, self._last[key] = self._last.get(key) != state, state
        return changed
