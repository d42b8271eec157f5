"""Add to a run's budget, and to any of its task, role or day budgets that has run out."""

from typing import Annotated

from typer import Option

from nightcrew.cli.arguments import By, Json, RunId
from nightcrew.cli.send_command import send_command


def command(
    run: RunId,
    request: Annotated[
        str | None,
        Option(metavar="ID", help="Answer only this budget request. Fails if it was answered."),
    ] = None,
    usd: Annotated[float | None, Option(metavar="AMOUNT", help="US dollars to add.")] = None,
    tokens: Annotated[int | None, Option(metavar="N", help="Tokens to add.")] = None,
    turns: Annotated[int | None, Option(metavar="N", help="Turns to add.")] = None,
    tool_calls: Annotated[int | None, Option(metavar="N", help="Tool calls to add.")] = None,
    time: Annotated[str | None, Option(metavar="DURATION", help="Time to add, such as 2h.")] = None,
    by: By = None,
    as_json: Json = False,
) -> None:
    amounts = {"usd": usd, "tokens": tokens, "turns": turns, "tool_calls": tool_calls, "time": time}
    send_command(run, "top_up", as_json, request=request, by=by, **amounts)
