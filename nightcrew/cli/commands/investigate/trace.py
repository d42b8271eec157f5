"""Show a run as a tree of tasks, turns, calls and attempts, with time, tokens and cost."""

import re
from pathlib import Path
from typing import Annotated

from typer import Option

from nightcrew.cli.arguments import Json, OnlyTask, RunId
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, print_lines, say
from nightcrew.cli.trace_lines import trace_lines
from nightcrew.core.errors import BadInput
from nightcrew.core.text import count, one_line
from nightcrew.views.trace import otlp
from nightcrew.views.trace.spans import Span, spans
from nightcrew.views.trace.trace import trace

_TURNS_SHOWN = 100


def command(
    id: RunId,
    task: OnlyTask = None,
    turns: Annotated[
        str | None,
        Option(metavar="N-M", help=f"Which turns, or `all`. Default: the last {_TURNS_SHOWN}."),
    ] = None,
    otlp_file: Annotated[
        Path | None, Option(metavar="FILE", help="Write OpenTelemetry spans, as OTLP JSON lines.")
    ] = None,
    otlp_endpoint: Annotated[
        str | None, Option(metavar="URL", help="Send OpenTelemetry spans, over OTLP/HTTP.")
    ] = None,
    as_json: Json = False,
) -> None:
    exporting = otlp_file is not None or otlp_endpoint is not None
    latest = None if as_json or exporting else _TURNS_SHOWN
    window = latest if turns is None else _parse_turns(turns)
    journal = Session().journal
    tree = trace(journal, run := journal.run(id), task, window)
    if exporting:
        _export(list(spans(run, tree)), otlp_file, otlp_endpoint, as_json)
    elif as_json:
        print_json(tree)
    else:
        print_lines(trace_lines(run, tree))


def _parse_turns(written: str) -> range | None:
    if written == "all":
        return None
    found = re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", written)
    if found and (turns := range(int(found[1]), int(found[2] or found[1]) + 1)):
        return turns
    raise BadInput(f"`--turns {one_line(written)}` names no turns. Write 7, 1-100 or all.")


def _export(spans: list[Span], file: Path | None, endpoint: str | None, as_json: bool) -> None:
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
