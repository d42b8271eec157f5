"""How long the CLI takes to answer."""

import subprocess
import sys
import time
from statistics import median

from benchmarks.bench import Bench, Findings, ratio
from benchmarks.installation import COMMAND, open_installation
from benchmarks.workload import Workload

_IMPORTS = "import typer, rich, pydantic, sqlalchemy"
_REPEATS = 15


def time_commands(commands: list[tuple[list[str], dict[str, str]]]) -> list[float]:
    """Each one's median, in milliseconds. They take turns."""
    times: list[list[float]] = [[] for _ in commands]
    for _ in range(_REPEATS):
        for its, (command, env) in zip(times, commands, strict=True):
            began = time.perf_counter()
            subprocess.run(command, env=env, capture_output=True, check=True)
            its.append(1000 * (time.perf_counter() - began))
    return [median(its) for its in times]


def startup(bench: Bench) -> Findings:
    commands = [[sys.executable, "-c", _IMPORTS], [COMMAND, "--help"], [COMMAND, "status"]]
    with open_installation(bench) as installation:
        installation.start(bench.model.script(Workload(20)))
        installation.finish()
        floor, help, status = time_commands([(command, installation.env) for command in commands])
    return Findings(
        figures=[
            ratio(f"`nightcrew --help` against `{_IMPORTS}`", help, floor, "ms", 2),
            ratio("`nightcrew status` against the same", status, floor, "ms", 2),
        ]
    )
