"""The findings as Markdown and a chart."""

import json
import os
import platform
import re
import subprocess
import textwrap
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.bench import Bench, Findings, table
from benchmarks.contenders import APART, EVERYONE
from nightcrew.host.programs import find_program

PAGE = Path(__file__).parent.parent / "docs/reference/performance.md"


def tables(findings: list[Findings]) -> str:
    columns = {title: cells for each in findings for title, cells in each.columns.items()}
    peers = [[name, *(cells.get(name, "") for cells in columns.values())] for name in EVERYONE]
    targets = [
        [figure.measure, figure.measured, figure.target, "yes" if figure.met else "**no**"]
        for each in findings
        for figure in each.figures
    ]
    beside = [table(["", *columns], peers)] if columns else []
    own = [each.table for each in findings if each.table]
    return "\n\n".join([*beside, *own, table(["Measure", "Measured", "Target", "Met"], targets)])


def publish(bench: Bench, section: str, measured: dict[str, Findings]) -> None:
    findings = list(measured.values())
    if curves := {name: curve for each in findings for name, curve in each.curves.items()}:
        draw = [bench.peers_python, APART / "chart.py"]
        drawn = subprocess.check_output(draw, input=json.dumps(curves).encode())
        PAGE.with_suffix(".svg").write_bytes(drawn)
    rounds = ", ".join(f"`{name}` {found.rounds}" for name, found in measured.items())
    note = f"Measured on nightcrew {version('nightcrew')}. Rounds: {rounds}."
    _replace(f"make bench {section}", f"{tables(findings)}\n\n{textwrap.fill(note, 100)}")
    _replace("make bench", _setting())


def _replace(marker: str, figures: str) -> None:
    section = re.compile(rf"(?s)(?<=<!-- {marker} -->\n).*?(?=\n<!-- end -->)")
    PAGE.write_text(section.sub(lambda _: figures, PAGE.read_text(), count=1))


def _setting() -> str:
    cpu = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    programs = (
        subprocess.check_output([program, "--version"], text=True).strip().replace(" version", "")
        for program in ("git", find_program("temporal"))
    )
    pins = re.findall(r"(?m)^([\w-]+).*==(.+)$", (APART / "requirements.txt").read_text())
    return (
        f"Hardware: {len(os.sched_getaffinity(0))} cores of {cpu[1] if cpu else platform.machine()}"
        f", {psutil.virtual_memory().total / 2**30:.0f} GiB, Linux.\n"
        f"Versions: Python {platform.python_version()}, "
        f"{', '.join(programs)},\n"
        f"{', '.join(f'{name} {pin}' for name, pin in pins if name != 'matplotlib')}."
    )
