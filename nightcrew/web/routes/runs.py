"""The pages of one run."""

from math import ceil
from urllib.parse import urlencode

from fastapi import APIRouter, Response
from fastapi.responses import PlainTextResponse

from nightcrew.core.approvals.decisions import find_task
from nightcrew.core.errors import BadInput, Problem
from nightcrew.core.review.submissions import current_submission
from nightcrew.core.settings import Allowance
from nightcrew.core.state.checkpoints import parse_checkpoint
from nightcrew.core.state.evidence import Round
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.journal.store import Journal
from nightcrew.rewind.fork_comparison import futures
from nightcrew.views.context.context import ContextView, raw_request, view_context
from nightcrew.views.context.diff import compare
from nightcrew.views.context.growth import token_series
from nightcrew.views.document import Block
from nightcrew.views.report.audit import audit
from nightcrew.views.report.bill import invoice
from nightcrew.views.report.entries import tests_run
from nightcrew.views.report.evidence import evidence, last_lines, review
from nightcrew.views.status import view_effects
from nightcrew.views.task_files import task_diff
from nightcrew.views.trace.trace import Following, trace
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
_TEST_LINES = 15


@router.get("")
def overview(layout: PageLayout, session: Session, run: NamedRun, page: int = 1) -> Response:
    forks, _ = session.runs(session.journal.forks_of(run.id))
    layout.depends_on(run, *forks, branches_of=[run])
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
    layout.depends_on(run, branches_of=[run])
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
        evidence=_evidence(journal, run, task, round),
        tokens=charts.tokens_by_turn(run, task, token_series(journal, run, id)),
        patch=patch,
        no_patch=no_patch,
    )


def _evidence(journal: Journal, run: Run, task: Task, round: Round | None) -> list[Block]:
    if round is None:
        return list(review(task.checks.conclusion)) if task.checks.conclusion else []
    if task.accepted and round.verdict and not run.pruned:
        return list(evidence(journal, task, round))
    return [*tests_run(journal, run, round, _TEST_LINES), *review(round)]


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
    seq: int | None = None,
    latest: int | None = None,
) -> Response:
    """One task's turns, a page at a time. With no task, every task's latest.

    Updates keep to the turns that the page began with, and add to them.
    """
    layout.depends_on(run)
    if task is None:
        shown = page_of(list(run.tasks), page or 1, _TURNS)
        most = min(latest or max(_TURNS // len(shown.items), 3), _TURNS)
        tree = trace(session.journal, run, turns=(kept := Following(most, seq or run.seq)))
        live = urlencode({"page": shown.number, **kept._asdict()})
        nodes = [node for node in tree.children if node.kind != "task" or node.name in shown.items]
        return layout.render("trace.html", live, run=run, task=None, page=shown, nodes=nodes)
    own = find_task(run, task)
    turns = page_of(range(1, max(own.agents.turns + (not own.ended), 1) + 1), page, _TURNS)
    last = turns.items[-1] + (turns.number == turns.pages)  # A turn may have been cut short.
    tree = trace(session.journal, run, task, range(turns.items[0], last + 1))
    live = urlencode({"task": own.id, "page": turns.number})
    return layout.render("trace.html", live, run=run, task=own, page=turns, nodes=tree.children)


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
        suggested=_usual_comparison(run, view),
        changes=changes,
        refused=refused,
        page=shown or page_of(view.messages, page, _MESSAGES),
    )


def _other_context(session: PageSession, run: Run, written: str) -> ContextView:
    """`written` is `TASK@N` in this run, or `RUN TASK@N`."""
    id, _, at = written.strip().rpartition(" ")
    other = session.journal.run(id.strip()) if id else run
    checkpoint = parse_checkpoint(at, attempts=True)
    while (fork := other.fork) and checkpoint.task == fork.task and checkpoint.turn <= fork.turn:
        other = session.journal.run(fork.origin)  # It made the calls that the fork inherited.
    return view_context(session.journal, other, checkpoint)


def _usual_comparison(run: Run, view: ContextView) -> str:
    """The turn before. With none, a fork's turn is compared with the one whose place it took."""
    if (fork := run.fork) and view.turn == 1:
        return f"{fork.origin} {view.task}@1"
    return f"{view.task}@{view.turn - 1}" if view.turn > 1 else ""


@router.get("/context/{at}/diff")
def context_diff(session: Session, run: NamedRun, at: str, against: str) -> Response:
    view = view_context(session.journal, run, parse_checkpoint(at, attempts=True))
    changes = compare(_other_context(session, run, against), view).changes
    return PlainTextResponse("".join(f"=== {c.change}: {c.label}\n{c.diff}\n" for c in changes))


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
