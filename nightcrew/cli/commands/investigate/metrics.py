"""Show spend, tokens, tool use, reviews, what was merged, and tasks whose cost has jumped."""

import time
from typing import Annotated

from typer import Argument, Option

from nightcrew.cli.arguments import Json, refuse_together
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, say, show
from nightcrew.core.durations import parse_duration_option
from nightcrew.views.metrics.metrics import MetricsReader
from nightcrew.views.metrics.prometheus import prometheus_text
from nightcrew.views.metrics.tables import metrics_page


def command(
    runs: Annotated[
        list[str] | None, Argument(metavar="RUN", help="The runs' ids. Default: every run.")
    ] = None,
    since: Annotated[
        str | None, Option(metavar="AGE", help="Only runs that began within this time, such as 7d.")
    ] = None,
    offline: Annotated[
        bool, Option("--offline", help="Do not check the repositories for merged branches.")
    ] = False,
    prometheus: Annotated[bool, Option("--prometheus", help="Print Prometheus text.")] = False,
    as_json: Json = False,
) -> None:
    refuse_together("--prometheus", prometheus, {"--json": as_json})
    refuse_together("--since", since is not None, {"RUN": bool(runs)})
    earliest = 0 if since is None else time.time() - parse_duration_option("--since", since)
    session = Session()
    reader = MetricsReader(session.journal, session.home)
    found = reader.read(runs or (), since=earliest, landed=not offline)
    if prometheus:
        print(prometheus_text(found), end="")
    elif as_json:
        print_json(found)
    elif found.runs:
        show(metrics_page(found))
    else:
        say(f"No run began in the last {since}." if since else "There are no runs yet.")
