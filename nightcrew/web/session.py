"""What the page holds while it is served."""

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
from nightcrew.service.embedded import control
from nightcrew.service.session import BaseSession
from nightcrew.views.metrics.metrics import Meter
from nightcrew.web.history import Histories

RECENT = 20
"""How many finished runs count as recent."""


class PageSession(BaseSession):
    via = "web"
    fresh = False

    def __init__(self, home: Home) -> None:
        super().__init__(home)
        self.history = Histories(self.journal).of
        self.meter = Meter(self.journal, home)
        self._waker = ThreadPoolExecutor(1)
        self._waking = ""
        self._latest: Future[None] | None = None
        self._warnings: dict[str, tuple[int, str]] = {}

    def pass_on_soon(self, id: str, name: str) -> None:
        """Waking a run may mean starting Temporal, or waiting for it. No answer waits for that."""
        self._latest = self._waker.submit(self._pass_on, id, name)

    def _pass_on(self, id: str, name: str) -> None:
        self._waking = id
        self._warnings.pop(id, None)
        try:
            wake_run(self, id, name)
        except Exception as error:
            logging.exception("Could not wake run %s", one_line(id))
            self.warn(f"It could not be woken: {error}")

    def warn(self, message: str) -> None:
        """It is shown until the run moves on."""
        self._warnings[self._waking] = self.journal.run(self._waking).seq, message

    def runs(self, ids: list[str]) -> tuple[list[Run], list[str]]:
        """Those that can be read, and why the others cannot. One must not hide the rest."""
        runs, troubles = [], []
        for id in ids:
            try:
                runs.append(self.journal.run(id))
            except Problem as problem:
                troubles.append(f"Run {id}: {problem}")
        return runs, troubles

    def troubles(self, runs: list[Run]) -> list[str]:
        """What keeps these runs from working, beyond what their journals say."""
        found = [self.home.waiting_for_disk()]
        for run in runs:
            seq, warning = self._warnings.get(run.id, (0, ""))
            found.append(f"Run {run.id}: {warning}" if seq == run.seq else None)
        starting = self._latest and not self._latest.done()
        try:
            if any(run.status == "running" for run in runs) and not starting and self.embedded:
                down = "The service is down, so no run is at work. To start it: nightcrew up"
                supervised = control.is_supervised(self.home)
                found.append(control.service_failure(self.home) if supervised else down)
            found += schedule_warnings(self)
        except Problem as problem:
            found.append(str(problem))
        return [trouble for trouble in found if trouble]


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
