"""Answer a coder's question."""

from typing import Annotated

from typer import Argument

from nightcrew.cli.arguments import By, Json
from nightcrew.cli.send_command import send_command
from nightcrew.cli.session import Session


def command(
    request: Annotated[str, Argument(metavar="REQUEST", help="An id from `nightcrew inbox`.")],
    text: Annotated[str, Argument(metavar="TEXT", help="Your answer, in quotes.")],
    by: By = None,
    as_json: Json = False,
) -> None:
    run = Session().journal.run_of_request(request)
    send_command(run.id, "answer", as_json, request=request, text=text, by=by)
