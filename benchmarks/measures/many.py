"""Many tasks, and many runs."""

import asyncio
import json
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median

from benchmarks.bench import Bench, Figure, Findings, ratio
from benchmarks.installation import COMMAND, Installation, open_installation
from benchmarks.measures.commands import time_commands
from benchmarks.model import Stalled
from benchmarks.workload import Workload
from nightcrew.service.client import connect_embedded

AT_ONCE = 8
_SETTLE, _WATCH = 10, 30


@dataclass(frozen=True)
class _Night:
    seconds: float
    """From `run` until `wait` returns."""
    calling: float
    """From the first model call to the last, which leaves out what a run costs only once."""
    peak_megabytes: float


def _night(bench: Bench, workload: Workload, tasks: int, concurrency: int) -> _Night:
    """On a warm worker."""
    with open_installation(bench) as installation:
        installation.start(bench.model.script(Workload(1)))
        installation.finish()
        script, began = bench.model.script(workload), time.monotonic()
        installation.start(script, tasks, concurrency=concurrency)
        script.wait(lambda: script.reviews >= tasks, installation.alive)
        installation.finish()
        status = Path(f"/proc/{installation.worker.pid}/status").read_text()
        peak = int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
        return _Night(time.monotonic() - began, script.calls[-1].at - script.calls[0].at, peak)


def crowd(bench: Bench) -> Findings:
    workload = Workload(20, latency=5)
    one, fifty = (_night(bench, workload, tasks, tasks) for tasks in (1, 50))
    memory = Figure(
        measure="The worker's peak memory, for those 50",
        measured=f"**{fifty.peak_megabytes:.0f} MB**",
        target="under 500 MB",
        met=fifty.peak_megabytes < 500,
    )
    measure = "50 tasks at once against one, of 20 turns at 5 s a call"
    return Findings(figures=[ratio(measure, fifty.seconds, one.seconds, "s", 1.3), memory])


def backlog(bench: Bench) -> Findings:
    def a_task(tasks: int) -> float:
        seconds = _night(bench, Workload(1), tasks, AT_ONCE).calling / tasks
        print(f"  {tasks} tasks: {seconds:.2f} s each", file=sys.stderr)
        return seconds

    rounds = [(a_task(50), a_task(500)) for _ in range(bench.rounds)]
    few, many = map(median, zip(*rounds, strict=True))
    figure = ratio("A task, of 500 against 50", many, few, "s", 1.3)
    return Findings(rounds=bench.rounds, figures=[figure])


def parked(bench: Bench) -> Findings:
    with open_installation(bench) as small, open_installation(bench) as large:
        asyncio.run(_park(bench, small, 10))
        asyncio.run(_park(bench, large, 1_000))
        asyncio.run(_drop(small, 10))
        idle, waiting = _cpu_shares(small, large)
        asyncio.run(_drop(large, 1_000))
        few, many = time_commands(
            [([COMMAND, "status"], installation.env) for installation in (small, large)]
        )
    cpu = Figure(
        measure="The worker's CPU, with 1,000 runs parked against none",
        measured=f"**{waiting:.2%}** against {idle:.2%} of a core",
        target="within 0.1 points",
        met=waiting <= idle + 0.001,
    )
    return Findings(
        figures=[cpu, ratio("`status`, with 1,000 finished runs against 10", many, few, "ms", 1.3)]
    )


async def _park(bench: Bench, installation: Installation, runs: int) -> None:
    """Each run does a task, and waits for leave to merge it."""
    client = await connect_embedded(installation.service.address)
    script = bench.model.script(Workload(1))
    settings = installation.settings(script) | {"deliver": "merge"}
    for n in range(runs):
        script.wait(lambda n=n: script.reviews > n - AT_ONCE, installation.alive)  # type: ignore[misc]
        await client.start_workflow(
            "Run", settings, id=f"r{n}", task_queue=installation.service.queue
        )
    until_all(installation, runs, "parked")


async def _drop(installation: Installation, runs: int) -> None:
    client = await connect_embedded(installation.service.address)

    async def one_by_one(first: int) -> None:
        for n in range(first, runs, AT_ONCE):
            await (run := client.get_workflow_handle(f"r{n}")).signal("drop", {"task": "t0"})
            await run.result()

    await asyncio.gather(*map(one_by_one, range(AT_ONCE)))
    until_all(installation, runs, "finished")


def until_all(installation: Installation, runs: int, status: str) -> None:
    for _ in range(60):
        found = [
            run["status"] for run in json.loads(installation.nightcrew("status", "--all", "--json"))
        ]
        if found.count(status) == runs:
            return
        time.sleep(2)
    raise Stalled(f"only {found.count(status)} of {runs} runs are {status}")


def _cpu_shares(*installations: Installation) -> list[float]:
    def used() -> list[float]:
        return [sum(installation.worker.cpu_times()[:4]) for installation in installations]

    time.sleep(_SETTLE)
    before = used()
    time.sleep(_WATCH)
    return [(now - then) / _WATCH for now, then in zip(used(), before, strict=True)]
