"""Measure nightcrew beside its peers. `make bench` installs the peers and runs this."""

import argparse
import sys
from contextlib import closing
from pathlib import Path

import psutil

from benchmarks import page
from benchmarks.bench import Bench, Findings
from benchmarks.measures import MEASURES
from benchmarks.model import Model, Stalled

FOLDER = Path(__file__).parent.parent / "build/bench"


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("measures", nargs="*", help=f"Default: all of {', '.join(MEASURES)}")
    parser.add_argument(
        "--rounds", type=int, default=3, help="Of short, long, recovery, backlog and subscriptions"
    )
    parser.add_argument(
        "--publish",
        action="store_true",
        help="Then update these measures' sections of docs/reference/performance.md",
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.measures) - MEASURES.keys():
        parser.error(f"there is no measure `{min(unknown)}`. Choose from {', '.join(MEASURES)}.")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1.")
    if not (FOLDER / "peers/installed").exists():
        parser.error("the peers are not installed. Use `make bench`.")
    return arguments


def _latest(name: str) -> Findings | None:
    kept = FOLDER / f"{name}.json"
    return Findings.model_validate_json(kept.read_bytes()) if kept.exists() else None


def _measure(name: str, bench: Bench) -> Findings:
    print(f"Measuring {name}", file=sys.stderr)
    psutil.cpu_times_percent()
    try:
        findings = MEASURES[name](bench)
    except Stalled as stalled:
        sys.exit(f"`{name}` could not be measured: {stalled}")
    stolen = psutil.cpu_times_percent().steal / 100
    print(f"  {stolen:.0%} of the machine's time was stolen", file=sys.stderr)
    return findings.but(stolen=stolen)


def main() -> None:
    arguments = _arguments()
    names = arguments.measures or list(MEASURES)
    with closing(Model()) as model:
        bench = Bench(model, FOLDER, FOLDER / "peers/bin/python", arguments.rounds)
        for name in names:
            (FOLDER / f"{name}.json").write_text(_measure(name, bench).model_dump_json())
        print(page.tables([found for name in names if (found := _latest(name))]))
        if arguments.publish:
            page.publish(bench, {name: _latest(name) for name in MEASURES}, set(names))


if __name__ == "__main__":
    main()
