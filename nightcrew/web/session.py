"""What the web server holds while it runs, and the routes' access to it."""

import logging
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from nightcrew.core.errors import Problem
from nightcrew.core.names import safe_name
from nightcrew.core.state.run import Run
from nightcrew.core.text import one_line
from nightcrew.host.home import Home
from nightcrew.intake.commands import wake_run
from nightcrew.schedules.status import schedule_warnings
from nightcrew.service.session import BaseSession
from nightcrew.views.metrics.metrics import MetricsReader
from nightcrew.web.history import Histories

RECENT = 20
"""How many finished runs count as recent."""


class PageSession(BaseSession):
    via = "web"
    fresh = False

    def __init__(self, home: Home) -> None:
        super().__init__(home)
        self.history = Histories(self.journal).of
        self.metrics = MetricsReader(self.journal, home)
        self._waker = ThreadPoolExecutor(1)
        self._waking = ""
        self._latest: Future[None] | None = None
        self._warnings: dict[str, tuple[int, str]] = {}

    def wake_in_background(self, id: str, name: str) -> None:
        """Waking a run may mean starting Temporal, which the response should not wait for."""
        self._latest = self._waker.submit(self._wake, id, name)

    def _wake(self, id: str, name: str) -> None:
        self._waking = id
        self._warnings.pop(id, None)
        try:
            wake_run(self, id, name)
        except Exception as error:
            logging.exception("Could not wake run %s", one_line(id))
            self.warn(f"It could not be woken: {error}")

    def warn(self, message: str) -> None:
        """The warning is shown until the run's next event."""
        self._warnings[self._waking] = self.journal.run(self._waking).seq, message

    def runs(self, ids: list[str]) -> tuple[list[Run], list[str]]:
        """The runs that can be read, and a warning for each that cannot."""
        runs, warnings = [], []
        for id in ids:
            try:
                runs.append(self.journal.run(id))
            except Problem as problem:
                warnings.append(f"Run {id}: {problem}")
        return runs, warnings

    def outage(self, runs: list[Run]) -> str | None:
        """Why none of these runs is working, although their journals say that some are."""
        starting = self._latest and not self._latest.done()
        try:
            running = any(run.needs_worker for run in runs)
            return self.service_warning() if running and not starting else None
        except Problem as problem:
            return str(problem)

    def warnings(self, runs: list[Run], outage: str | None) -> list[str]:
        """What keeps these runs from working, beyond what their journals say."""
        found = [self.home.waiting_for_disk()]
        for run in runs:
            seq, warning = self._warnings.get(run.id, (0, ""))
            found.append(f"Run {run.id}: {warning}" if seq == run.seq else None)
        found.append(outage)
        try:
            found += schedule_warnings(self)
        except Problem as problem:
            found.append(str(problem))
        return [warning for warning in dict.fromkeys(found) if warning]


def session_of(request: Request) -> PageSession:
    session: PageSession = request.app.state.session
    return session


Session = Annotated[PageSession, Depends(session_of)]


def run_named(session: Session, name: str) -> Run:
    """A URL names a run as its branches do, since an id may hold anything."""
    journal = session.journal
    if run := journal.find(name):
        return run
    if id := next((id for id in journal.run_ids() if safe_name(id) == name), None):
        return journal.run(id)
    raise HTTPException(404, f"There is no run `{one_line(name)}`.")


NamedRun = Annotated[Run, Depends(run_named)]
