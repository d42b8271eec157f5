"""The pages of one run."""

from math import ceil

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from nightcrew.core.approvals.decisions import find_task
from nightcrew.core.errors import BadInput, Problem
from nightcrew.core.review.submissions import current_submission
from nightcrew.core.settings import Allowance
from nightcrew.core.state.checkpoints import parse_checkpoint
from nightcrew.core.state.run import Run
from nightcrew.rewind.fork_comparison import futures
from nightcrew.views.context.context import ContextView, raw_request, view_context
from nightcrew.views.context.diff import compare
from nightcrew.views.context.growth import token_series
from nightcrew.views.report.audit import audit
from nightcrew.views.report.bill import invoice
from nightcrew.views.report.evidence import last_lines, review
from nightcrew.views.status import view_effects
from nightcrew.views.task_files import task_diff
from nightcrew.views.trace.trace import trace
from nightcrew.web import charts
from nightcrew.web.layout import PageLayout
from nightcrew.web.paging import page_of
from nightcrew.web.session import NamedRun, PageSession, Session
from nightcrew.workspace.git.changes import readable

router = APIRouter(prefix="/runs/{name}")
_TASKS = 100
_TURNS = 50
_MESSAGES = 40
_ENTRIES = 100


@router.get("")
def overview(layout: PageLayout, session: Session, run: NamedRun, page: int = 1) -> Response:
    forks, _ = session.runs(session.journal.forks_of(run.id))
    layout.depends_on(run, *forks)
    history = session.history(run)
    return layout.render(
        "run.html",
        run=run,
        page=page_of(list(run.tasks.values()), page, _TASKS),
        history=history,
        lanes=charts.timeline(run, history),
        curve=charts.spend_over_time(run, history),
        effects=view_effects(run),
        bill=invoice(run),
        forks=forks,
        no_amount=Allowance(),
    )


@router.get("/tasks/{id}")
def task(layout: PageLayout, session: Session, run: NamedRun, id: str) -> Response:
    layout.depends_on(run)
    journal, task = session.journal, find_task(run, id)
    try:
        patch = readable(task_diff(session.home, journal, run, task))
        no_patch = "It has changed no file."
    except Problem as problem:
        patch, no_patch = "", str(problem)
    return layout.render(
        "task.html",
        run=run,
        task=task,
        output=list(last_lines(journal, task.output)),
        round=(round := current_submission(task)),
        remarks=list(review(round)) if round else [],
        tokens=charts.tokens_by_turn(run, task, token_series(journal, run, id)),
        patch=patch,
        no_patch=no_patch,
    )


@router.get("/tasks/{id}/patch")
def patch(session: Session, run: NamedRun, id: str) -> Response:
    return PlainTextResponse(task_diff(session.home, session.journal, run, find_task(run, id)))


@router.get("/trace")
def trace_page(
    layout: PageLayout,
    session: Session,
    run: NamedRun,
    task: str | None = None,
    page: int | None = None,
) -> Response:
    """One task's turns, a page at a time. With no task, every task's latest."""
    layout.depends_on(run)
    if task is None:
        shown = page_of(list(run.tasks), page or 1, _TURNS)
        tree = trace(session.journal, run, turns=max(_TURNS // len(shown.items), 3))
        nodes = [node for node in tree.children if node.kind != "task" or node.name in shown.items]
        return layout.render("trace.html", run=run, task=None, page=shown, nodes=nodes)
    own = find_task(run, task)
    turns = page_of(range(1, max(own.agents.turns + (not own.ended), 1) + 1), page, _TURNS)
    last = turns.items[-1] + (turns.number == turns.pages)  # A turn may have been cut short.
    tree = trace(session.journal, run, task, range(turns.items[0], last + 1))
    return layout.render("trace.html", run=run, task=own, page=turns, nodes=tree.children)


@router.get("/context/{at}")
def context(
    layout: PageLayout,
    session: Session,
    run: NamedRun,
    at: str,
    page: int | None = None,
    against: str = "",
) -> Response:
    layout.depends_on(run)
    view = view_context(session.journal, run, parse_checkpoint(at, attempts=True))
    changes, refused = None, None
    try:
        if against:
            changes = compare(_other_context(session, run, against), view)
    except BadInput as refusal:
        refused = str(refusal)
    shown = page_of(changes.changes, page or 1, _MESSAGES) if changes else None
    return layout.render(
        "context.html",
        run=run,
        task=run.tasks[view.task],
        view=view,
        trace_page=ceil(view.turn / _TURNS),
        against=against,
        changes=changes,
        refused=refused,
        page=shown or page_of(view.messages, page, _MESSAGES),
    )


def _other_context(session: PageSession, run: Run, written: str) -> ContextView:
    """`written` is `TASK@N` in this run, or `RUN TASK@N`."""
    id, _, at = written.strip().rpartition(" ")
    other = session.journal.run(id.strip()) if id else run
    return view_context(session.journal, other, parse_checkpoint(at, attempts=True))


@router.get("/context/{at}/raw")
def raw(session: Session, run: NamedRun, at: str) -> Response:
    return PlainTextResponse(raw_request(session.journal, run, parse_checkpoint(at, attempts=True)))


@router.get("/futures")
def futures_page(layout: PageLayout, session: Session, run: NamedRun) -> Response:
    layout.depends_on(run, *([session.journal.run(run.fork.origin)] if run.fork else []))
    return layout.render("futures.html", run=run, view=futures(session.home, session.journal, run))


@router.get("/audit")
def audit_page(layout: PageLayout, session: Session, run: NamedRun, page: int = 1) -> Response:
    layout.depends_on(run)
    entries = audit(session.journal, run)[::-1]
    return layout.render("audit.html", run=run, page=page_of(entries, page, _ENTRIES))
