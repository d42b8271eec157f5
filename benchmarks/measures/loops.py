"""One agent's loop, side by side with the peers: time, bytes and recovery."""

import sys
import time
from collections import defaultdict
from dataclasses import dataclass
from statistics import median

from benchmarks.bench import Bench, Findings, number, ratio
from benchmarks.contenders import (
    DBOS,
    DELTA,
    EVERYONE,
    LANGGRAPH,
    NIGHTCREW,
    PLAIN,
    TEMPORAL,
    Contender,
    interleaved,
    open_contender,
)
from benchmarks.model import Script, Stalled
from benchmarks.workload import SLOW_SECONDS, Workload

_STRIDE = 30


@dataclass(frozen=True)
class _Lap:
    script: Script
    stored: float | None
    """None if it did not reach the end."""


def _laps(bench: Bench, turns: int) -> dict[str, list[_Lap]]:
    laps = defaultdict(list)
    for name in interleaved(bench, EVERYONE):
        script, stored = bench.model.script(Workload(turns)), None
        with open_contender(bench, name) as contender:
            contender.start(script)
            try:
                script.reach(turns, contender.alive)
            except Stalled as stalled:
                if name != TEMPORAL or not _outgrew_the_server(contender):
                    contender.finish()
                    raise
                print(f"  {name} {stalled}", file=sys.stderr)
            else:
                contender.finish()
                if contender.log().split() != [str(turn + 1) for turn in range(turns)]:
                    raise Stalled(f"{name} did not make each edit once")
                stored = contender.stored()
                print(f"  {name}: {script.ms_per_turn(0, turns):.0f} ms a turn", file=sys.stderr)
        laps[name].append(_Lap(script, stored))
    return {name: laps[name] for name in EVERYONE}


def _outgrew_the_server(contender: Contender) -> bool:
    try:
        contender.finish()
    except Stalled as ending:
        return "exceeds limit" in str(ending)
    return False


def _times(laps: dict[str, list[_Lap]], turns: int) -> dict[str, list[float]]:
    return {
        name: [lap.script.ms_per_turn(0, turns) for lap in its]
        for name, its in laps.items()
        if all(lap.stored is not None for lap in its)
    }


def _spread(values: list[float]) -> str:
    extremes = f" ({number(min(values))} to {number(max(values))})" if values[1:] else ""
    return number(median(values)) + extremes


def _reached(laps: list[_Lap]) -> int:
    return min(max(lap.script.arrivals) for lap in laps)


def _curve(laps: list[_Lap]) -> list[tuple[int, float]]:
    return [
        (turn, median(lap.script.ms_per_turn(turn - _STRIDE, turn) for lap in laps))
        for turn in range(_STRIDE, _reached(laps) + 1, _STRIDE)
    ]


def short(bench: Bench) -> Findings:
    times = _times(_laps(bench, 120), 120)
    ours, theirs = median(times[NIGHTCREW]), median(times[TEMPORAL])
    return Findings(
        rounds=bench.rounds,
        figures=[ratio(f"A turn, of 120, against {TEMPORAL}", ours, theirs, "ms", 0.5)],
        columns={"ms a turn, 120 turns": {name: _spread(its) for name, its in times.items()}},
    )


def long(bench: Bench) -> Findings:
    laps = _laps(bench, 600)
    times = _times(laps, 600)
    ms = {name: median(its) for name, its in times.items()}
    stored = {name: median(lap.stored or 0 for lap in laps[name]) for name in times}
    return Findings(
        rounds=bench.rounds,
        figures=[
            *(
                ratio(f"A turn, of 600, against {peer}", ms[NIGHTCREW], ms[peer], "ms", 1)
                for peer in (DBOS, LANGGRAPH, DELTA)
            ),
            ratio(f"Stored by 600 turns, against {DBOS}", stored[NIGHTCREW], stored[DBOS], "MB", 1),
        ],
        columns={
            "ms a turn, 600 turns": {
                name: _spread(times[name]) if name in times else f"ends at turn {_reached(its)}"
                for name, its in laps.items()
            },
            "MB stored, 600 turns": {name: number(size) for name, size in stored.items() if size},
        },
        curves={name: _curve(its) for name, its in laps.items()},
    )


def _crash_after_the_edit(contender: Contender, script: Script) -> float:
    turn = script.workload.slow_turn
    asked = script.reach(turn - 1, contender.alive)
    while (now := time.monotonic()) < asked + SLOW_SECONDS:
        if now > asked + SLOW_SECONDS / 2 and str(turn) in contender.live_log().split():
            contender.crash()
            return now
        time.sleep(0.01)
    raise Stalled("the command had ended before a kill could land in it")


def recovery(bench: Bench) -> Findings:
    workload = Workload(turns=62, slow_turn=60)
    seconds: dict[str, list[float]] = defaultdict(list)
    edits: dict[str, int] = defaultdict(int)
    for name in interleaved(bench, tuple(name for name in EVERYONE if name != PLAIN)):
        script = bench.model.script(workload)
        with open_contender(bench, name) as contender:
            contender.start(script)
            killed = _crash_after_the_edit(contender, script)
            seconds[name].append(script.reach(workload.slow_turn, contender.alive) - killed)
            contender.finish()
            edits[name] = max(edits[name], contender.log().split().count(str(workload.slow_turn)))
    ours, theirs = median(seconds[NIGHTCREW]), median(seconds[LANGGRAPH])
    return Findings(
        rounds=bench.rounds,
        figures=[ratio(f"Back from kill -9, against {LANGGRAPH}", ours, theirs, "s", 1)],
        columns={
            "Seconds from kill -9": {name: _spread(its) for name, its in seconds.items()},
            "Times that the edit landed": {name: str(count) for name, count in edits.items()},
        },
    )
