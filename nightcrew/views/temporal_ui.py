"""A run's User Metadata and search attributes, for Temporal's web UI."""

from nightcrew.core.planning.plans import Searchable
from nightcrew.core.state.run import Run
from nightcrew.core.text import one_line
from nightcrew.views.document import Block, Commands, Paragraph, as_markdown
from nightcrew.views.report.cards import signal_line
from nightcrew.views.report.report import headline

_REQUESTS_SHOWN = 20
_LONGEST_KEYWORD = 255  # What a server on Postgres or MySQL can store.


def details(run: Run) -> str:
    page: list[Block] = [Paragraph(headline(run))]
    for request in run.open_requests[:_REQUESTS_SHOWN]:
        page.append(Paragraph(f"Request {request.id}: {one_line(request.summary, 300)}"))
        page += [Paragraph(f"Flagged: {one_line(flag, 200)}") for flag in request.flags[:3]]
        page.append(
            Commands([signal_line(run, request), (f"nightcrew inbox {request.id}", "details")])
        )
    if more := len(run.open_requests[_REQUESTS_SHOWN:]):
        page.append(Paragraph(f"{more} more are listed by the `status` query."))
    return as_markdown(page)


def searchable(run: Run) -> Searchable:
    return Searchable(
        repository=run.settings.repo[-_LONGEST_KEYWORD:],
        status=run.status,
        needs_person=bool(run.open_requests or run.paused),
    )
