"""A task that goes on and on, and is compacted on the way."""

import json
from itertools import pairwise

from benchmarks.bench import Bench, Figure, Findings, ratio
from benchmarks.installation import open_installation
from benchmarks.workload import Workload

# About 50 turns fit, so each stretch of 100 that is timed holds about two compactions.
_CONTEXT_TOKENS = 64_000


def endurance(bench: Bench) -> Findings:
    script, memory = bench.model.script(Workload(5_000)), []
    with open_installation(bench) as installation:
        installation.start(script, context_tokens=_CONTEXT_TOKENS)
        for turn in (200, 5_000):
            script.reach(turn, installation.alive)
            memory.append(installation.worker.memory_info().rss / 1e6)
        installation.finish()
    early, late = script.ms_per_turn(100, 200), script.ms_per_turn(4_900, 5_000)
    return Findings(
        figures=[
            ratio(
                "With compaction, turns 4,900 to 5,000 against 100 to 200", late, early, "ms", 1.2
            ),
            ratio("The worker's memory at turn 5,000 against 200", memory[1], memory[0], "MB", 1.1),
        ]
    )


def prefix(bench: Bench) -> Findings:
    script = bench.model.script(Workload(120), keep_bodies=True)
    with open_installation(bench) as installation:
        installation.start(script, context_tokens=_CONTEXT_TOKENS)
        installation.finish()
    pairs = [(a, b) for a, b in pairwise(script.calls) if a.role == b.role == "coder"]
    whole = sum(_prompt(b.body).startswith(_prompt(a.body)) for a, b in pairs)
    figure = Figure(
        measure="Requests that repeat all of the prompt before, between compactions",
        measured=f"**{whole} of {len(pairs)}**",
        target="all",
        met=0 < whole == len(pairs),
    )
    return Findings(figures=[figure])


def _prompt(body: bytes) -> str:
    request = json.loads(body)
    return "\n".join(json.dumps(part) for part in [request["tools"], *request["messages"]])
