"""Show what the model saw in one call, or how two calls differ."""

import sys
from typing import Annotated

from typer import Argument, Option

from nightcrew.cli.arguments import Json, RunId, refuse_together
from nightcrew.cli.context_lines import context_lines, diff_lines
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, print_lines
from nightcrew.core.state.checkpoints import parse_checkpoint
from nightcrew.core.text import printable
from nightcrew.views.context.context import raw_request, view_context
from nightcrew.views.context.diff import compare


def command(
    run: RunId,
    checkpoint: Annotated[
        str, Argument(metavar="TASK@N", help="Turn N of the task. TASK@N.A is its attempt A.")
    ],
    diff: Annotated[
        str | None,
        Option(metavar="CALL", help="Compare with another call: TASK@M, or RUN:TASK@M."),
    ] = None,
    sizes: Annotated[bool, Option("--sizes", help="Show token counts without the text.")] = False,
    raw: Annotated[bool, Option("--raw", help="Print the exact request body.")] = False,
    as_json: Json = False,
) -> None:
    refuse_together("--raw", raw, {"--diff": diff is not None, "--sizes": sizes, "--json": as_json})
    refuse_together("--sizes", sizes, {"--json": as_json})
    call = parse_checkpoint(checkpoint, attempts=True)
    journal = Session().journal
    if raw:
        return _print_raw(raw_request(journal, journal.run(run), call))
    view = view_context(journal, journal.run(run), call)
    if diff is None:
        return print_json(view) if as_json else print_lines(context_lines(view, sizes))
    other_run, _, other = diff.rpartition(":")  # A run's id may hold a colon. A task's cannot.
    other_call = parse_checkpoint(other, attempts=True)
    changes = compare(view_context(journal, journal.run(other_run or run), other_call), view)
    return print_json(changes) if as_json else print_lines(diff_lines(changes, sizes))


def _print_raw(body: bytes) -> None:
    if sys.stdout.isatty():
        print(printable(body.decode(errors="replace")))
    else:
        sys.stdout.buffer.write(body)
