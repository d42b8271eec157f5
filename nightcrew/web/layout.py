"""What every page shares: the navigation, the warnings, and the ETag for live updates."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.responses import HTMLResponse

from nightcrew.core.errors import Problem
from nightcrew.core.state.events import RequestOpened
from nightcrew.core.state.evidence import Change, Round
from nightcrew.core.state.run import Run
from nightcrew.core.values import digest
from nightcrew.journal.schedules import all_schedules, stopped_schedules
from nightcrew.views.conflicts.order import Conflicts, conflicts_of
from nightcrew.views.landings import Landings
from nightcrew.views.merged_by_hand import landings_of
from nightcrew.views.patches import as_diffed
from nightcrew.web.rendering import ASSETS, render
from nightcrew.web.session import RECENT, PageSession, Session


@dataclass
class Layout:
    request: Request
    runs: list[Run]
    """Newest first: the unfinished ones, and the recent others."""
    warnings: list[str]
    session: PageSession
    down: bool
    """No worker is there, so nothing may be shown as running."""
    etag: str = ""
    _conflicts: dict[str, Conflicts] = field(default_factory=dict)
    _landings: dict[str, Landings] = field(default_factory=dict)

    @property
    def inbox(self) -> list[tuple[Run, RequestOpened]]:
        return [(run, asked) for run in self.runs for asked in run.open_requests]

    @property
    def inbox_in_order(self) -> list[tuple[Run, RequestOpened]]:
        """Approved from the top down, conflicting changes need the least rework."""
        return [
            (run, asked)
            for run in self.runs
            if run.open_requests
            for asked in sorted(run.open_requests, key=self.conflicts(run).rank_of)
        ]

    @cached_property
    def stopped(self) -> list[str]:
        """What Resume all would set going again."""
        names = [f"run {run.id}" for run in self.runs if run.stopped]
        with suppress(Problem):  # The warnings name it.
            schedules = stopped_schedules(all_schedules(self.session.journal))
            names += [f"schedule {schedule.name}" for schedule in schedules]
        return names

    @property
    def stoppable(self) -> list[Run]:
        return [run for run in self.runs if not run.finished and not run.stopped]

    def conflicts(self, run: Run) -> Conflicts:
        if run.id not in self._conflicts:
            self._conflicts[run.id] = conflicts_of(self.session.home, self.session.journal, run)
        return self._conflicts[run.id]

    def landings(self, run: Run) -> Landings:
        if run.id not in self._landings:
            self._landings[run.id] = landings_of(self.session.home, self.session.journal, run)
        return self._landings[run.id]

    def change(self, run: Run, round: Round) -> Change:
        return as_diffed(self.session.journal, run, round.change)

    def depends_on(self, *runs: Run, branches_of: Iterable[Run] = ()) -> None:
        """Name the runs that the page shows. Answers 304 if the browser's copy is current.

        What git says of a run's branches can change with no event.
        """
        shared = (ASSETS, self.request.state.who, len(self.inbox), len(self.stoppable))
        from_git = [(self.landings(run), self.conflicts(run)) for run in branches_of]
        events = [(run.id, run.seq) for run in runs]
        self.etag = f'"{digest(shared, self.warnings, self.down, self.stopped, events, from_git)}"'
        if self.request.headers.get("if-none-match", "").removeprefix("W/") == self.etag:
            raise HTTPException(304)

    def render(self, template: str, live: str = "", **values: object) -> HTMLResponse:
        """`live` is the query that updates ask for, if the page's own would show another part."""
        html = render(template, layout=self, who=self.request.state.who, live=live, **values)
        return HTMLResponse(html, headers={"ETag": self.etag} if self.etag else {})


def layout_of(request: Request, session: Session) -> Layout:
    runs, unreadable = session.runs(session.journal.run_ids(RECENT))
    outage = session.outage(runs)
    warnings = [*session.warnings(runs, outage), *unreadable]
    return Layout(request, runs, warnings, session, down=outage is not None)


PageLayout = Annotated[Layout, Depends(layout_of)]
