"""Approve requests. If one cannot be approved, the others still are."""

from typing import Annotated

from typer import Argument

from nightcrew.cli.arguments import By, Json
from nightcrew.cli.send_command import wake_and_confirm
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import say
from nightcrew.core.errors import BadInput
from nightcrew.core.limits.budgets import suggested_top_up, with_more
from nightcrew.intake.commands import submit_command

Requests = Annotated[list[str], Argument(metavar="REQUEST", help="Ids from `nightcrew inbox`.")]


def command(requests: Requests, by: By = None, as_json: Json = False) -> None:
    session, runs, refusals = Session(), [], []
    for request in requests:
        try:
            run = session.journal.run_of_request(request)
            submit_command(session, run.id, "approve", {"request": request, "by": by})
            more = suggested_top_up(run.requests[request].opened.shortfalls)
            say(f"Approved {request}{with_more(more)}.")
            runs.append(run.id)
        except BadInput as refusal:
            refusals.append(str(refusal))
    for id in dict.fromkeys(runs):
        wake_and_confirm(session, id, "approve", as_json)
    if refusals:
        raise BadInput("\n".join(refusals))
