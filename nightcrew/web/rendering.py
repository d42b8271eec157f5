"""Rendering the Jinja templates: their filters and functions, and error responses."""

import re
import secrets
from collections import Counter
from datetime import UTC, datetime
from pathlib import Path

import jinja2
from fastapi import Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse
from markupsafe import Markup

from nightcrew.core.approvals.requests import answer_detail
from nightcrew.core.durations import format_duration
from nightcrew.core.limits.budgets import describe_top_up, exact_duration, limit
from nightcrew.core.limits.spend import Measure, Spend, format_amount, format_usd
from nightcrew.core.review.caveats import caveats_of
from nightcrew.core.review.submissions import branch_is_current
from nightcrew.core.state.run import Run
from nightcrew.core.text import clip, count, first_line, listed, one_line, printable
from nightcrew.core.values import digest
from nightcrew.views.conflicts.wording import conflict_summary, task_advice
from nightcrew.views.links import run_argument, run_path
from nightcrew.views.metrics.metrics import BudgetUse
from nightcrew.views.report.bill import cost
from nightcrew.views.report.entries import whereabouts
from nightcrew.views.report.following import pull_request, pull_summary
from nightcrew.views.report.revision import previous_request
from nightcrew.views.shelf import next_step
from nightcrew.views.status import SpendView, spend_as_shown, view_spend, view_task
from nightcrew.web.charts import compact
from nightcrew.web.diffs import highlight

_NEAR = 0.8
STATIC = Path(__file__).with_name("static")
ASSETS = digest(*(path.read_bytes() for path in sorted(STATIC.iterdir())), length=8)
"""In each asset's URL, so that no browser keeps an old one."""


def _as_text(value: object) -> object:
    """Autoescaping stops markup. This also shows control and text-direction characters."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _moment(t: float | datetime) -> datetime:
    return t if isinstance(t, datetime) else datetime.fromtimestamp(t, UTC)


def _project(run: Run) -> str:
    return re.split("[/:]", run.settings.repo.rstrip("/"))[-1].removesuffix(".git")


def _worth_showing(uses: dict[Measure, BudgetUse]) -> list[tuple[Measure, BudgetUse]]:
    """Dollars, or tokens where there is no price, and any other budget that is nearly spent."""
    main: Measure = "usd" if "usd" in uses else "tokens"
    near = (m for m, use in uses.items() if m != main and use.spent >= _NEAR * use.limit)
    return [(measure, uses[measure]) for measure in (main, *near)]


def _total(runs: list[Run]) -> SpendView:
    known = all(view_spend(run, run.spent).usd is not None for run in runs)
    return spend_as_shown(sum((run.spent for run in runs), Spend()), known)


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("nightcrew.web"),
    autoescape=True,
    finalize=_as_text,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters |= {
    "argument": run_argument,
    "clip": clip,
    "compact": compact,
    "cost": cost,
    "counted": count,
    "duration": format_duration,
    "exact_duration": exact_duration,
    "first_line": first_line,
    "highlight": highlight,
    "kind": lambda block: type(block).__name__,
    "listed": listed,
    "moment": _moment,
    "number": "{:,}".format,
    "one_line": one_line,
    "path": lambda run: run_path(run if isinstance(run, str) else run.id),
    "project": _project,
    "worth_showing": _worth_showing,
    "web_address": lambda url: url if re.match("https?://", url) else "",
    "tally": lambda tasks: Counter(task.status for task in tasks),
    "top_up": describe_top_up,
    "usd": format_usd,
}
_templates.tests["figure"] = re.compile(r"\$?[\d.,hms]+$|.* API equivalent$|price unknown$").match
_templates.globals |= {
    "ASSETS": ASSETS,
    "answer_detail": answer_detail,
    "branch_is_current": branch_is_current,
    "caveats_of": caveats_of,
    "format_amount": format_amount,
    "conflict_summary": conflict_summary,
    "limit": lambda runs, measure: sum(limit(run, "run", measure) for run in runs),
    "next_step": next_step,
    "previous_request": previous_request,
    "pull_request": pull_request,
    "pull_summary": pull_summary,
    "task_advice": task_advice,
    "total_spend": _total,
    "whereabouts": whereabouts,
    "new_key": lambda: f"web-{secrets.token_hex(8)}",
    "view_spend": view_spend,
    "view_task": view_task,
}


def render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(values)


def accepts(request: Request, kind: str) -> bool:
    return kind in request.headers.get("accept", "")


def error_response(request: Request, status: int, message: str, **values: object) -> Response:
    """An error as JSON, text or HTML, whichever the client accepts. It needs no journal."""
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else {}
    if accepts(request, "application/json"):
        return JSONResponse({"error": printable(message)}, status, headers)
    if not accepts(request, "text/html"):
        return PlainTextResponse(f"{printable(message)}\n", status, headers)
    template = "sign_in.html" if status == 401 else "error.html"
    who = getattr(request.state, "who", None)
    html = render(template, layout=None, who=who, status=status, message=message, **values)
    return HTMLResponse(html, status, headers)
