"""List the requests that wait for your answer, or show one in full."""

from typing import Annotated

from typer import Argument

from nightcrew.cli.arguments import Json
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, say, show
from nightcrew.views.document import Table, as_markdown
from nightcrew.views.report.cards import card
from nightcrew.views.status import view_request, view_requests


def command(
    request: Annotated[
        str | None, Argument(help="Show this request, its evidence and the possible answers.")
    ] = None,
    as_json: Json = False,
) -> None:
    journal = Session().journal
    if request is not None:
        run = journal.run_of_request(request)
        page = card(journal, run, asked := run.requests[request])
        if not as_json:
            return show(page)
        view = view_request(run, asked.opened).model_dump(mode="json")
        answer = asked.closed.answer if asked.closed else None
        return print_json(view | {"answer": answer, "card": as_markdown(page)})
    views = [view for id in journal.run_ids(0) for view in view_requests(journal.run(id))]
    if as_json:
        return print_json(views)
    if not views:
        return say("Nothing waits for you.")
    rows = [[view.id, view.run, view.task or "", view.kind, view.summary] for view in views]
    return show([Table(["Request", "Run", "Task", "Kind", ""], rows)])
