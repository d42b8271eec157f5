"""How soon work begins when an earlier run has already set the project up."""

import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.bench import Bench, Figure, Findings, number
from benchmarks.installation import Installation, open_installation
from benchmarks.model import Stalled
from benchmarks.workload import Workload, commit_all

_TARGET = 5
_PROJECT = {
    ".gitignore": ".venv/\n",
    "pyproject.toml": """\
[build-system]
requires = ["setuptools"]
build-backend = "setuptools.build_meta"

[project]
name = "nights"
version = "1"
dependencies = ["requests"]
""",
    "src/nights/__init__.py": "",
}
# The tests of a night pass only on that night's source. Together they wait for 2 s.
_TESTS = """\
import time

import pytest

from nights.number import NIGHT


@pytest.mark.parametrize("case", range(40))
def test_the_night(case):
    time.sleep(0.05)
    assert NIGHT == {night}
"""


def second_night(bench: Bench) -> Findings:
    with open_installation(bench) as installation:
        _write(installation.repo, _PROJECT)
        first, *later = (_night(bench, installation, n) for n in range(1 + bench.rounds))
    seconds = median(later)
    figure = Figure(
        measure="From `run` to the first model call, on the second night",
        measured=f"**{number(seconds)} s**, against {number(first)} s on the first",
        target=f"at most {_TARGET} s",
        met=seconds <= _TARGET,
    )
    return Findings(rounds=bench.rounds, figures=[figure])


def _night(bench: Bench, installation: Installation, night: int) -> float:
    source, tests = f"NIGHT = {night}\n", _TESTS.format(night=night)
    _write(installation.repo, {"src/nights/number.py": source, "tests/test_night.py": tests})
    commit_all(installation.repo)
    script = bench.model.script(Workload(1))
    settings = installation.settings(script) | {
        "setup": "python3 -m venv .venv && .venv/bin/pip install -e . pytest",
        "test": ".venv/bin/pytest -q",
    }
    began = time.monotonic()
    installation.submit(f"night{night}", settings)
    installation.finish()  # It raises unless the change passed that night's tests.
    if installation.log() != "1":
        raise Stalled("the change was not delivered")
    seconds = script.calls[0].at - began
    print(f"  night {night + 1}: {seconds:.1f} s", file=sys.stderr)
    return seconds


def _write(repo: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        (repo / name).parent.mkdir(parents=True, exist_ok=True)
        (repo / name).write_text(text)
