"""What a subscription's provider adds to a turn, and to the memory in use."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import pairwise
from statistics import mean, median

import psutil

from benchmarks.bench import Bench, Figure, Findings, ratio
from benchmarks.installation import Installation
from benchmarks.model import Stalled
from benchmarks.workload import Workload
from tests.support.chatgpt import ChatGpt
from tests.support.claude_code import ClaudeCode
from tests.support.model_server import SUBMIT, ModelServer, bash, plays

_DIRECT = {"claude-agent": "anthropic", "openai-codex": "openai"}
_TURNS, _START_UP, _AT_ONCE = 60, 5, 8


@contextmanager
def _night(bench: Bench, provider: str, tasks: int) -> Iterator[tuple[ModelServer, Installation]]:
    """The run is under way within the block, and has finished after it."""
    with (
        bench.scratch() as folder,
        closing(ModelServer()) as server,
        closing(ClaudeCode(folder / "claude", partial(server.listen, server.handler))) as claude,
    ):
        installation, workload = Installation(folder), Workload(_TURNS)
        chatgpt = ChatGpt(folder / "chatgpt", server)
        chatgpt.sign_in(installation.home)
        installation.env |= claude.env | chatgpt.env
        server.respond = plays(*(bash(workload.command(n + 1)) for n in range(_TURNS)), SUBMIT)
        settings = installation.settings(bench.model.script(workload), tasks, concurrency=tasks)
        try:
            installation.submit("night", settings | {"model": server.settings(provider)})
            yield server, installation
            installation.finish()
        finally:
            installation.nightcrew("down")
        if len(server.of("coder")) != tasks * (_TURNS + 1):
            raise Stalled(f"{provider} did not make one call a turn")


def _ms_a_turn(bench: Bench, provider: str) -> float:
    with _night(bench, provider, tasks=1) as (server, _):
        pass
    calls = pairwise(server.of("coder")[_START_UP:])
    return 1000 * float(mean(after.arrived - before.ended for before, after in calls))


def _peak_megabytes(bench: Bench) -> float:
    peak = 0
    with _night(bench, "claude-agent", _AT_ONCE) as (server, installation):
        supervisor, deadline = installation.service.supervisor, time.monotonic() + 900
        assert supervisor
        top = psutil.Process(supervisor.pid)
        while len(server.of("reviewer")) < _AT_ONCE and time.monotonic() < deadline:
            peak = max(peak, sum(map(_resident, [top, *top.children(recursive=True)])))
            time.sleep(0.5)
    return peak / 1e6


def _resident(process: psutil.Process) -> int:
    with suppress(psutil.NoSuchProcess):
        return int(process.memory_info().rss)
    return 0


def subscriptions(bench: Bench) -> Findings:
    figures = []
    for ours, direct in _DIRECT.items():
        rounds = [(_ms_a_turn(bench, ours), _ms_a_turn(bench, direct)) for _ in range(bench.rounds)]
        took, directly = map(median, zip(*rounds, strict=True))
        figures.append(ratio(f"A turn of `{ours}:` against `{direct}:`", took, directly, "ms", 1.5))
    peak = _peak_megabytes(bench)
    memory = Figure(
        measure="Memory, with eight tasks at once on `claude-agent:`",
        measured=f"**{peak:,.0f} MB**",
        target="under 2,000 MB",
        met=peak < 2_000,
    )
    return Findings(rounds=bench.rounds, figures=[*figures, memory])
