"""What every page shares: the navigation, the warnings, and the ETag for live updates."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from fastapi.responses import HTMLResponse

from nightcrew.core.state.events import RequestOpened
from nightcrew.core.state.run import Run
from nightcrew.core.values import digest
from nightcrew.web.rendering import ASSETS, render
from nightcrew.web.session import RECENT, Session


@dataclass
class Layout:
    request: Request
    runs: list[Run]
    """Newest first: the unfinished ones, and the recent others."""
    warnings: list[str]
    etag: str = ""

    @property
    def inbox(self) -> list[tuple[Run, RequestOpened]]:
        return [(run, asked) for run in self.runs for asked in run.open_requests]

    @property
    def stoppable(self) -> list[Run]:
        return [run for run in self.runs if not run.finished and not run.stopped]

    def depends_on(self, *runs: Run) -> None:
        """Name the runs that the page shows. Answers 304 if the browser's copy is current."""
        shared = (ASSETS, self.request.state.who, len(self.inbox), len(self.stoppable))
        self.etag = f'"{digest(shared, self.warnings, [(run.id, run.seq) for run in runs])}"'
        if self.request.headers.get("if-none-match", "").removeprefix("W/") == self.etag:
            raise HTTPException(304)

    def render(self, template: str, **values: object) -> HTMLResponse:
        html = render(template, layout=self, who=self.request.state.who, **values)
        return HTMLResponse(html, headers={"ETag": self.etag} if self.etag else {})


def layout_of(request: Request, session: Session) -> Layout:
    runs, unreadable = session.runs(session.journal.run_ids(RECENT))
    return Layout(request, runs, [*session.warnings(runs), *unreadable])


PageLayout = Annotated[Layout, Depends(layout_of)]
