"""What the Temporal web UI shows of a run, under User Metadata."""

from nightcrew.core.state import Run
from nightcrew.views.cards import answers
from nightcrew.views.page import Block, Paragraph, as_markdown
from nightcrew.views.report import headline

_REQUESTS_SHOWN = 5


def details(run: Run) -> str:
    page: list[Block] = [Paragraph(headline(run))]
    for request in run.open_requests[:_REQUESTS_SHOWN]:
        page += [Paragraph(f"Request {request.id}: {request.summary}"), answers(run, request)]
    return as_markdown(page)
