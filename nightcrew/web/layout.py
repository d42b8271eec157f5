"""What surrounds every page, and whether a page that is open has anything to catch up on."""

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
class Frame:
    request: Request
    runs: list[Run]
    """Newest first: the unfinished ones, and the recent others."""
    troubles: list[str]
    stamp: str = ""

    @property
    def inbox(self) -> list[tuple[Run, RequestOpened]]:
        return [(run, asked) for run in self.runs for asked in run.open_requests]

    @property
    def stoppable(self) -> list[Run]:
        return [run for run in self.runs if not run.finished and not run.stopped]

    def follows(self, *runs: Run) -> None:
        """The page is made from these. If the browser has it as they stand, the request ends."""
        around = (ASSETS, self.request.state.who, len(self.inbox), len(self.stoppable))
        self.stamp = f'"{digest(around, self.troubles, [(run.id, run.seq) for run in runs])}"'
        if self.request.headers.get("if-none-match", "").removeprefix("W/") == self.stamp:
            raise HTTPException(304)

    def show(self, template: str, **values: object) -> HTMLResponse:
        html = render(template, frame=self, who=self.request.state.who, **values)
        return HTMLResponse(html, headers={"ETag": self.stamp} if self.stamp else {})


def frame_of(request: Request, session: Session) -> Frame:
    runs, unreadable = session.runs(session.journal.run_ids(RECENT))
    return Frame(request, runs, [*session.troubles(runs), *unreadable])


Framed = Annotated[Frame, Depends(frame_of)]
