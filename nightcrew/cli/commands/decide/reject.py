"""Reject a request. `nightcrew inbox REQUEST` says what that will do."""

from typing import Annotated

from typer import Argument, Option

from nightcrew.cli.arguments import By, Json
from nightcrew.cli.send_command import send_command
from nightcrew.cli.session import Session


def command(
    request: Annotated[str, Argument(metavar="REQUEST", help="An id from `nightcrew inbox`.")],
    reason: Annotated[str, Option(metavar="TEXT", help="Your reason. The coder sees it.")],
    final: Annotated[
        bool, Option("--final", help="Allow no new attempt. A rejected change is shelved.")
    ] = False,
    by: By = None,
    as_json: Json = False,
) -> None:
    run = Session().journal.run_of_request(request)
    send_command(run.id, "reject", as_json, request=request, reason=reason, final=final, by=by)
