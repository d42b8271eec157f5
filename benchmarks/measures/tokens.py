"""What the same work sends and costs, through nightcrew and through mini-swe-agent."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.bench import Bench, Findings, ratio
from benchmarks.installation import open_installation
from benchmarks.tokens.harnesses import through_mini, through_nightcrew
from benchmarks.tokens.repository import load_repositories
from benchmarks.tokens.scripted import Call
from benchmarks.tokens.tables import breakdown, cents, of, sent, totals


def tokens(bench: Bench) -> Findings:
    calls = _calls(bench)
    print(f"{breakdown(calls)}\n", file=sys.stderr)
    _keep_last_requests(calls, bench.folder / "tokens")
    coder, reviewer, mini = of("coder", calls), of("reviewer", calls), of("mini-swe-agent", calls)
    sends = "What the coder sends, against mini-swe-agent"
    costs = "What coder and reviewer cost, against mini-swe-agent"
    return Findings(
        table=totals(calls),
        figures=[
            ratio(sends, sent(coder), sent(mini), "bytes", 1),
            ratio(costs, cents(coder + reviewer), cents(mini), "cents", 1),
        ],
    )


def _calls(bench: Bench) -> list[Call]:
    """Nothing is timed, so the two sides work at once."""
    repositories = load_repositories()
    with bench.scratch() as folder, ThreadPoolExecutor(1) as pool:
        theirs = pool.map(lambda each: through_mini(bench, each, folder), repositories)
        with open_installation(bench) as installation:
            ours = [through_nightcrew(installation, each, folder) for each in repositories]
        return [call for calls in (*ours, *theirs) for call in calls]


def _keep_last_requests(calls: list[Call], folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for name, request in {f"{call.task}.{call.agent}": call.request for call in calls}.items():
        (folder / f"{name}.json").write_text(json.dumps(request, indent=1))
