"""Commands that look into a run. They need no Temporal."""

import re
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from nightcrew.cli.arguments import Json, RunId
from nightcrew.cli.lines import print_lines
from nightcrew.cli.terminal import print_json, say, show
from nightcrew.core.errors import BadInput
from nightcrew.core.text import count, one_line, printable

if TYPE_CHECKING:
    from nightcrew.views.trace.spans import Span

_TURNS_SHOWN = 100


def trace(
    run: RunId,
    task: Annotated[str | None, Option("--task", metavar="TASK", help="Only this task.")] = None,
    turns: Annotated[
        str | None,
        Option(
            metavar="N-M",
            help=f"Only these turns, or `all`. The tree shows each task's last {_TURNS_SHOWN}.",
        ),
    ] = None,
    otlp_file: Annotated[
        Path | None, Option(metavar="FILE", help="Write OpenTelemetry spans, as OTLP JSON lines.")
    ] = None,
    otlp_endpoint: Annotated[
        str | None, Option(metavar="URL", help="Send OpenTelemetry spans, over OTLP/HTTP.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Show a run as a tree of tasks, turns, calls and attempts, with time, tokens and cost."""
    from nightcrew.cli.session import Session
    from nightcrew.cli.trace_lines import trace_lines
    from nightcrew.views.trace.spans import spans
    from nightcrew.views.trace.trace import trace

    exporting = otlp_file is not None or otlp_endpoint is not None
    latest = None if as_json or exporting else _TURNS_SHOWN
    window = latest if turns is None else _turns(turns)
    journal = Session().journal
    tree = trace(journal, current := journal.run(run), task, window)
    if exporting:
        _export(list(spans(current, tree)), otlp_file, otlp_endpoint, as_json)
    elif as_json:
        print_json(tree)
    else:
        print_lines(trace_lines(current, tree))


def _turns(written: str) -> range | None:
    if written == "all":
        return None
    found = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", written)
    if found and (turns := range(int(found[1]), int(found[2] or found[1]) + 1)):
        return turns
    raise BadInput(f"`--turns {one_line(written)}` names no turns. Write 7, 1-100 or all.")


def _export(spans: list["Span"], file: Path | None, endpoint: str | None, as_json: bool) -> None:
    from nightcrew.views.trace import otlp

    url = None if endpoint is None else otlp.traces_url(endpoint)
    what = f"{count(len(spans), 'span')} of trace {spans[0].trace_id}"
    if file:
        try:
            with file.open("w") as out:
                out.writelines(otlp.json_lines(spans))
        except OSError as error:
            raise BadInput(f"Cannot write {file}: {error.strerror}.") from None
        say(f"Wrote {what} to {file}.")
    if url:
        otlp.send(spans, url)
        say(f"Sent {what}.")
    if as_json:
        print_json({"trace_id": spans[0].trace_id, "spans": len(spans)})


def context(
    run: RunId,
    checkpoint: Annotated[
        str, Argument(metavar="TASK@N", help="Turn N of the task. TASK@N.A is its attempt A.")
    ],
    diff: Annotated[
        str | None,
        Option(metavar="CALL", help="Show what changed since TASK@M, or since RUN:TASK@M."),
    ] = None,
    sizes: Annotated[bool, Option("--sizes", help="Show the tokens without the text.")] = False,
    raw: Annotated[bool, Option("--raw", help="Print the exact body that was sent.")] = False,
    as_json: Json = False,
) -> None:
    """Show what the model saw in one call, or how two calls differ."""
    from nightcrew.cli.context_lines import context_lines, diff_lines
    from nightcrew.cli.session import Session
    from nightcrew.core.state.checkpoints import parse_checkpoint
    from nightcrew.views.context.context import raw_request, view_context
    from nightcrew.views.context.diff import compare

    _alone("--raw", raw, {"--diff": diff is not None, "--sizes": sizes, "--json": as_json})
    _alone("--sizes", sizes, {"--json": as_json})
    call = parse_checkpoint(checkpoint, attempts=True)
    journal = Session().journal
    if raw:
        return _print_raw(raw_request(journal, journal.run(run), call))
    view = view_context(journal, journal.run(run), call)
    if diff is None:
        return print_json(view) if as_json else print_lines(context_lines(view, sizes))
    other_run, _, other = diff.rpartition(":")  # A run's id may hold a colon, but no task's.
    other_call = parse_checkpoint(other, attempts=True)
    changes = compare(view_context(journal, journal.run(other_run or run), other_call), view)
    return print_json(changes) if as_json else print_lines(diff_lines(changes, sizes))


def _print_raw(body: bytes) -> None:
    if sys.stdout.isatty():
        print(printable(body.decode(errors="replace")))
    else:
        sys.stdout.buffer.write(body)


def _alone(option: str, given: bool, others: dict[str, bool]) -> None:
    for other, also in others.items():
        if given and also:
            raise BadInput(f"`{option}` and `{other}` do not go together. Leave one out.")


def metrics(
    runs: Annotated[
        list[str] | None, Argument(metavar="[RUN]...", help="Default: every run.")
    ] = None,
    since: Annotated[
        str | None, Option(metavar="AGE", help="Only runs that began within this time, such as 7d.")
    ] = None,
    offline: Annotated[
        bool, Option("--offline", help="Do not ask the repositories what has landed.")
    ] = False,
    prometheus: Annotated[bool, Option("--prometheus", help="Print Prometheus text.")] = False,
    as_json: Json = False,
) -> None:
    """Measure runs: spend, tokens, tools, reviews, what landed, and jobs that got dearer."""
    from nightcrew.cli.session import Session
    from nightcrew.core.durations import parse_duration
    from nightcrew.views.metrics.metrics import Meter
    from nightcrew.views.metrics.tables import metrics_page

    _alone("--prometheus", prometheus, {"--json": as_json})
    _alone("--since", since is not None, {"RUN": bool(runs)})
    try:
        earliest = 0 if since is None else time.time() - parse_duration(since)
    except ValueError as error:
        raise BadInput(f"`--since`: {error}.") from None
    session = Session()
    found = Meter(session.journal, session.home).read(
        runs or (), since=earliest, landed=not offline
    )
    if prometheus:
        from nightcrew.views.metrics.prometheus import prometheus_text

        sys.stdout.write(prometheus_text(found))
    elif as_json:
        print_json(found)
    elif found.runs:
        show(metrics_page(found))
    else:
        say(f"No run began in the last {since}." if since else "There are no runs yet.")
