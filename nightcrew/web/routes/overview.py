"""The pages that look across runs."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from nightcrew.core.errors import BadInput
from nightcrew.core.review.caveats import caveats_of
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.views.metrics.prometheus import CONTENT_TYPE, prometheus_text
from nightcrew.views.report.cards import card
from nightcrew.views.report.evidence import last_lines
from nightcrew.web import charts
from nightcrew.web.cards import choices, sections
from nightcrew.web.layout import Framed
from nightcrew.web.paging import page_of
from nightcrew.web.session import RECENT, Session

router = APIRouter()
_ITEMS = 30


@router.get("/")
def morning(frame: Framed, session: Session) -> Response:
    frame.follows(*frame.runs)
    if not frame.runs:
        return frame.show("no_runs.html")
    latest = next((run for run in frame.runs if run.status == "running"), frame.runs[0])
    history = session.history(latest)
    done = [task for task in latest.backlog if task.status == "done"]
    return frame.show(
        "morning.html",
        run=latest,
        shelf=_shelved(frame.runs),
        done=sorted(done, key=lambda task: not caveats_of(task)),
        history=history,
        lanes=charts.timeline(latest, history),
        curve=charts.spend_over_time(latest, history),
    )


@router.get("/inbox")
def inbox(frame: Framed, page: int = 1) -> Response:
    frame.follows(*(run for run in frame.runs if not run.finished))
    return frame.show("inbox.html", page=page_of(frame.inbox, page, _ITEMS))


@router.get("/inbox/{id}")
def request(frame: Framed, session: Session, id: str) -> Response:
    run = session.journal.run_of_request(id)
    frame.follows(run)
    request = run.requests[id]
    return frame.show(
        "request.html",
        run=run,
        request=request,
        sections=sections(card(session.journal, run, request)),
        choices=choices(run, request.opened),
        next=next((asked for _, asked in frame.inbox if asked.id != id), None),
    )


@router.get("/inbox/{id}/patch")
def patch(session: Session, id: str) -> Response:
    """The very change that is asked about, whatever its task has done since."""
    run = session.journal.run_of_request(id)
    if not (round := run.requests[id].opened.round):
        raise BadInput(f"Request {id} is not about a change.")
    run.check_unpruned("shown in full")
    return PlainTextResponse(session.journal.blob(round.change.diff))


@router.get("/shelf")
def shelf(frame: Framed, session: Session, page: int = 1) -> Response:
    frame.follows(*frame.runs)
    shown = page_of(_shelved(frame.runs), page, _ITEMS)
    items = [(run, t, list(last_lines(session.journal, t.output))) for run, t in shown.items]
    return frame.show("shelf.html", page=shown, items=items)


@router.get("/runs")
def runs(frame: Framed, session: Session, page: int = 1) -> Response:
    shown = page_of(session.journal.run_ids(), page, _ITEMS)
    runs, unreadable = session.runs(list(shown.items))
    frame.troubles += [trouble for trouble in unreadable if trouble not in frame.troubles]
    frame.follows(*runs)
    return frame.show("runs.html", page=shown, runs=runs)


@router.get("/spend")
def spend(frame: Framed, session: Session) -> Response:
    frame.follows(*(runs := frame.runs[:RECENT]))
    if not runs:
        return frame.show("no_runs.html")
    return frame.show(
        "spend.html",
        metrics=session.meter.read([run.id for run in runs], landed=False),
        costs=charts.cost_by_run(runs[::-1]),
        tokens=charts.tokens_by_run(runs[::-1]),
    )


@router.get("/metrics")
def metrics(session: Session) -> Response:
    return Response(prometheus_text(session.meter.read()), media_type=CONTENT_TYPE)


def _shelved(runs: list[Run]) -> list[tuple[Run, Task]]:
    """A pruned run's tasks cannot come back, so they are off the shelf."""
    kept = (run for run in runs if not run.pruned)
    return [(run, task) for run in kept for task in run.backlog if task.status == "shelved"]
