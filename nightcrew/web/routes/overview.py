"""The pages that look across runs."""

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from nightcrew.core.errors import BadInput, Unavailable
from nightcrew.views.metrics.prometheus import CONTENT_TYPE, prometheus_text
from nightcrew.views.report.cards import card
from nightcrew.views.report.evidence import last_lines
from nightcrew.views.report.revision import interdiff, previous_request
from nightcrew.views.task_files import UNREADABLE
from nightcrew.web import charts
from nightcrew.web.cards import choices, sections
from nightcrew.web.layout import PageLayout
from nightcrew.web.morning import Night, shelved
from nightcrew.web.paging import page_of
from nightcrew.web.session import RECENT, Session

router = APIRouter()
_ITEMS = 30


@router.get("/")
def home(layout: PageLayout, session: Session) -> Response:
    if not layout.runs:
        layout.depends_on()
        return layout.render("no_runs.html")
    night = Night.among(layout.runs)
    layout.depends_on(*layout.runs, branches_of=night.runs)
    history = session.history(latest := night.charted)
    return layout.render(
        "morning.html",
        night=night,
        run=latest,
        shelf=shelved(layout.runs),
        history=history,
        lanes=charts.timeline(latest, history),
        curve=charts.spend_over_time(latest, history),
    )


@router.get("/inbox")
def inbox(layout: PageLayout, page: int = 1) -> Response:
    asking = [run for run in layout.runs if run.open_requests]
    layout.depends_on(*(run for run in layout.runs if not run.finished), branches_of=asking)
    shown = page_of(layout.inbox_in_order, page, _ITEMS)
    return layout.render("inbox.html", page=shown, asking=asking)


@router.get("/inbox/{id}")
def request(layout: PageLayout, session: Session, id: str) -> Response:
    run = session.journal.run_of_request(id)
    layout.depends_on(run, branches_of=[run])
    request = run.requests[id]
    return layout.render(
        "request.html",
        run=run,
        request=request,
        sections=sections(card(session.journal, run, request, session.home), request.opened),
        choices=choices(run, request.opened),
        next=next((asked for _, asked in layout.inbox_in_order if asked.id != id), None),
    )


@router.get("/inbox/{id}/patch")
def patch(session: Session, id: str) -> Response:
    """The change that the request is about, even if its task has changed more since."""
    run = session.journal.run_of_request(id)
    if not (round := run.requests[id].opened.round):
        raise BadInput(f"Request {id} is not about a change.")
    run.check_unpruned("shown in full")
    return PlainTextResponse(session.journal.blob(round.change.diff))


@router.get("/inbox/{id}/interdiff")
def what_changed(session: Session, id: str) -> Response:
    run = session.journal.run_of_request(id)
    if not previous_request(run, run.requests[id].opened):
        raise BadInput(f"Request {id} is not about a change that has come back.")
    run.check_unpruned("shown in full")
    try:
        return PlainTextResponse(interdiff(session.home, session.journal, run.id, id)[0])
    except UNREADABLE as error:
        raise Unavailable(f"The two changes cannot be compared: {error}") from None


@router.get("/shelf")
def shelf(layout: PageLayout, session: Session, page: int = 1) -> Response:
    layout.depends_on(*layout.runs)
    shown = page_of(shelved(layout.runs), page, _ITEMS)
    items = [(run, t, list(last_lines(session.journal, t.output))) for run, t in shown.items]
    return layout.render("shelf.html", page=shown, items=items)


@router.get("/runs")
def runs(layout: PageLayout, session: Session, page: int = 1) -> Response:
    shown = page_of(session.journal.run_ids(), page, _ITEMS)
    runs, unreadable = session.runs(list(shown.items))
    layout.warnings += [warning for warning in unreadable if warning not in layout.warnings]
    layout.depends_on(*runs)
    return layout.render("runs.html", page=shown, runs=runs)


@router.get("/spend")
def spend(layout: PageLayout, session: Session) -> Response:
    layout.depends_on(*(runs := layout.runs[:RECENT]))
    if not runs:
        return layout.render("no_runs.html")
    return layout.render(
        "spend.html",
        metrics=session.metrics.read([run.id for run in runs], landed=False),
        costs=charts.cost_by_run(runs[::-1]),
        tokens=charts.tokens_by_run(runs[::-1]),
    )


@router.get("/metrics")
def metrics(session: Session) -> Response:
    return Response(prometheus_text(session.metrics.read()), media_type=CONTENT_TYPE)
