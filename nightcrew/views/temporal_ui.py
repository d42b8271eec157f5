"""A run's User Metadata, search attributes and pages, for Temporal's web UI and CLI."""

import json
import shlex
from dataclasses import replace

from nightcrew.core.planning.plans import Searchable
from nightcrew.core.state.events import RequestOpened
from nightcrew.core.state.run import Run
from nightcrew.core.text import clip_lines, listed, one_line
from nightcrew.host.home import Home
from nightcrew.views.document import Block, Commands, Output, Paragraph, as_markdown
from nightcrew.views.links import run_argument
from nightcrew.views.report.cards import export_line, signal_lines
from nightcrew.views.report.report import headline, ignored_signals

_REQUESTS_SHOWN = 20
_PAYLOAD_BYTES = 500_000  # A server warns at 512 KB, and refuses 2 MB.
_LONGEST_KEYWORD = 255  # What a server on Postgres or MySQL can store.


def details(run: Run, home: Home) -> str:
    page: list[Block] = [
        Paragraph(headline(run)),
        Commands([*export_line(home), _query_line(run, "report")]),
    ]
    for request in run.open_requests[:_REQUESTS_SHOWN]:
        page.append(Paragraph(f"Request {request.id}: {one_line(request.summary, 300)}"))
        page += [Paragraph(f"Flagged: {one_line(flag, 200)}") for flag in request.flags[:3]]
        if others := _sharing_files(run, request):
            page.append(
                Paragraph(f"It may conflict with {listed(others)}. Its card says if it does.")
            )
        card = _query_line(run, "card", request.id)
        page.append(Commands([card, next(signal_lines(run, request))]))
    if more := len(run.open_requests[_REQUESTS_SHOWN:]):
        page.append(Paragraph(f"{more} more are listed by the `status` query."))
    return as_markdown([*page, *ignored_signals(run)])


def _sharing_files(run: Run, request: RequestOpened) -> list[str]:
    """Only git can tell a conflict, and these details are written too often to ask it."""
    files = set(request.round.change.files if request.round else ())
    return [
        task.id
        for task in (run.backlog if files else ())
        if task.id != request.task and task.accepted
        if not files.isdisjoint(task.checks.rounds[-1].change.files)
    ]


def _query_line(run: Run, name: str, request: str | None = None) -> tuple[str, str]:
    query = f"temporal workflow query -w {run_argument(run)} --name {name}"
    query += f" --input {shlex.quote(json.dumps({'request': request}))}" if request else ""
    return f"{query} -o json | jq -r '.queryResult[0]'", f"read the {name}"


def bounded_markdown(page: list[Block], command: str) -> str:
    """It fits in a payload. Diffs and output are cut first, so that the answers on offer stay."""

    def fits(text: str) -> bool:
        return len(text) <= _PAYLOAD_BYTES and len(json.dumps(text)) <= _PAYLOAD_BYTES

    if fits(text := as_markdown(page)):
        return text
    notice: list[Block] = [Paragraph("This was cut to fit."), Commands([(command, "all of it")])]
    for most in (200_000, 20_000, 2_000):
        cut = (
            replace(b, text=clip_lines(b.text, most)) if isinstance(b, Output) else b for b in page
        )
        if fits(text := as_markdown([*notice, *cut])):
            return text
    return clip_lines(text, _PAYLOAD_BYTES // 13)  # JSON takes up to twelve bytes a character.


def searchable(run: Run) -> Searchable:
    return Searchable(
        repository=run.settings.repo[-_LONGEST_KEYWORD:],
        status=run.status,
        needs_person=bool(run.open_requests or run.paused),
    )
