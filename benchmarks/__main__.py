"""Measure nightcrew beside its peers. `make bench` installs the peers and runs this."""

import argparse
import sys
from contextlib import closing
from pathlib import Path

import psutil

from benchmarks import page
from benchmarks.bench import Bench, Findings
from benchmarks.measures import MEASURES, SECTIONS
from benchmarks.model import Model, Stalled

FOLDER = Path(__file__).parent.parent / "build/bench"


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    choices = f"the sections {', '.join(SECTIONS)}, or the measures {', '.join(MEASURES)}"
    parser.add_argument("names", nargs="*", default=SECTIONS, help=f"Default: all. Name {choices}.")
    parser.add_argument(
        "--rounds", type=int, default=3, help="Of short, long, recovery, backlog and subscriptions"
    )
    parser.add_argument(
        "--publish",
        action="store_true",
        help="Also update these sections of docs/reference/performance.md",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - {*SECTIONS, *MEASURES}:
        parser.error(f"there is no `{min(unknown)}`. Choose from {choices}.")
    if arguments.publish and set(arguments.names) - SECTIONS.keys():
        parser.error(f"only whole sections are published. Choose from {', '.join(SECTIONS)}.")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1.")
    if not (FOLDER / "peers/installed").exists():
        parser.error("the peers are not installed. Use `make bench`.")
    return arguments


def _measure(name: str, bench: Bench) -> Findings:
    print(f"Measuring {name}", file=sys.stderr)
    psutil.cpu_times_percent()
    try:
        findings = MEASURES[name](bench)
    except Stalled as stalled:
        sys.exit(f"`{name}` could not be measured: {stalled}")
    stolen = psutil.cpu_times_percent().steal / 100
    print(f"  {stolen:.0%} of the machine's time was stolen", file=sys.stderr)
    return findings


def main() -> None:
    arguments = _arguments()
    with closing(Model()) as model:
        bench = Bench(model, FOLDER, FOLDER / "peers/bin/python", arguments.rounds)
        for name in arguments.names:
            found = {measure: _measure(measure, bench) for measure in SECTIONS.get(name, [name])}
            print(page.tables(list(found.values())), end="\n\n", flush=True)
            if arguments.publish:
                page.publish(bench, name, found)


if __name__ == "__main__":
    main()
