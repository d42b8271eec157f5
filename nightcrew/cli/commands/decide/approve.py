"""Commands that answer what a run asks. Each returns once the word is in the journal."""

from typing import Annotated

from typer import Argument, Option

from nightcrew.cli.arguments import By, Config, Json, Reload, RunId, TaskId
from nightcrew.cli.send_command import confirm, send_and_confirm, send_command
from nightcrew.cli.terminal import say
from nightcrew.core.errors import BadInput

RequestId = Annotated[str, Argument(metavar="REQUEST", help="An id from `nightcrew inbox`.")]


def approve(
    requests: Annotated[
        list[str], Argument(metavar="REQUEST...", help="Ids from `nightcrew inbox`.")
    ],
    by: By = None,
    as_json: Json = False,
) -> None:
    """Say yes to requests. One that is refused does not hold back the others."""
    from nightcrew.cli.session import Session
    from nightcrew.core.limits.budgets import suggested_top_up, with_more

    session, runs, refusals = Session(), [], []
    for request in requests:
        try:
            run = session.journal.run_of_request(request)
            send_and_confirm(session, run.id, "approve", request=request, by=by)
            more = suggested_top_up(run.requests[request].opened.shortfalls)
            say(f"Approved {request}{with_more(more)}.")
            runs.append(run.id)
        except BadInput as refusal:
            refusals.append(str(refusal))
    for id in dict.fromkeys(runs):
        confirm(session, id, "approve", as_json)
    if refusals:
        raise BadInput("\n".join(refusals))


def reject(
    request: RequestId,
    reason: Annotated[str, Option(metavar="TEXT", help="Why not. The coder is told.")],
    final: Annotated[bool, Option("--final", help="For good: nobody tries again.")] = False,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Say no to a request."""
    send_command(None, "reject", as_json, request=request, reason=reason, final=final, by=by)


def top_up(
    run: RunId,
    request: Annotated[
        str | None,
        Option(metavar="ID", help="Answer this budget request alone, unless someone has already."),
    ] = None,
    usd: float | None = None,
    tokens: int | None = None,
    turns: int | None = None,
    tool_calls: int | None = None,
    time: Annotated[str | None, Option(metavar="DURATION")] = None,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Add to a run's budget, and to any of its task, role or day budgets that has run out."""
    amounts = {"usd": usd, "tokens": tokens, "turns": turns, "tool_calls": tool_calls, "time": time}
    send_command(run, "top_up", as_json, request=request, by=by, **amounts)


def retry(
    run: RunId,
    task: TaskId,
    reload: Reload = False,
    config: Config = None,
    by: By = None,
    as_json: Json = False,
) -> None:
    """Take a task off the shelf, to carry on where it stood. TASK may name a failed effect."""
    send_command(run, "retry", as_json, reload, config, task=task, by=by)
