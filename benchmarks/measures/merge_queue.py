"""Many approved merges, with a slow suite."""

import json
import time
from concurrent.futures import ThreadPoolExecutor, wait
from uuid import uuid4

import psutil

from benchmarks.bench import Bench, Figure, Findings
from benchmarks.installation import Installation, open_installation
from benchmarks.measures.many import until_all
from benchmarks.model import Stalled
from benchmarks.workload import Workload
from nightcrew.workspace.git.command import Git

_MERGES, _SUITE_SECONDS, _TARGET = 20, 30, 3


class _NewFile(Workload):
    """So that no two tasks conflict."""

    def command(self, turn: int) -> str:
        return f"echo new > {uuid4().hex}.part; echo finished-'turn':{turn}"


def merges(bench: Bench) -> Findings:
    """The suite's runs are counted as processes, whose arguments say how many changes they see."""
    with open_installation(bench) as installation, bench.scratch() as signals:
        script, slow = bench.model.script(_NewFile(1)), signals / "slow"
        suite = f"sh -c 'sleep {_SUITE_SECONDS}; true' {slow} $(ls | grep -c part$)"
        settings = installation.settings(script, _MERGES) | {
            "deliver": "merge",
            "test": f"if [ -e {slow} ]; then {suite}; fi",
            "sandbox": {"read": [str(signals)]},
        }
        installation.submit("merges", settings)
        script.wait(lambda: script.reviews >= _MERGES, installation.alive)
        until_all(installation, 1, "parked")
        requests = json.loads(installation.nightcrew("status", "merges", "--json"))["requests"]
        slow.touch()
        began = time.monotonic()
        runs = _approve(installation, [request["id"] for request in requests], str(slow))
        seconds = time.monotonic() - began
        commits = int(Git(installation.repo).line("rev-list", "--count", "main")) - 1
        files = len(list(installation.repo.glob("*.part")))
    if not commits == files == max(runs, default=0) == _MERGES:
        raise Stalled(f"{commits} commits added {files} files, and the suite's runs saw {runs}")
    figure = Figure(
        measure=f"Runs of a {_SUITE_SECONDS} s suite, for {_MERGES} approved merges",
        measured=f"**{len(runs)}**, and {seconds:.0f} s in all",
        target=f"at most {_TARGET}",
        met=len(runs) <= _TARGET,
    )
    return Findings(figures=[figure])


def _approve(installation: Installation, requests: list[str], mark: str) -> list[int]:
    """Returns, once all are merged, how many changes each run of the suite saw."""

    def approve_and_wait() -> None:
        installation.nightcrew("approve", *requests)
        installation.finish()

    runs: dict[int, int] = {}
    with ThreadPoolExecutor(1) as pool:
        merging = pool.submit(approve_and_wait)
        while not wait([merging], timeout=0.5).done:
            for process in psutil.process_iter(["cmdline"]):
                match process.info["cmdline"]:
                    case ["sh", "-c", _, name, changes] if name == mark:
                        runs[process.pid] = int(changes)
        merging.result()
    return list(runs.values())
