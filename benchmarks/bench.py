"""What every measure is given, and what it gives back."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.model import Model
from nightcrew.core.values import Value
from nightcrew.host.files import remove_tree

# Nothing else gets through: no server, journal, key, proxy or tracer of the user's.
_PASSED_ON = ("PATH", "HOME", "LANG", "XDG_CACHE_HOME", "LD_LIBRARY_PATH")


@dataclass(frozen=True)
class Bench:
    model: Model
    folder: Path
    """On a real disk, since /tmp may be memory, where a sync costs nothing."""
    peers_python: Path
    rounds: int

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        folder = Path(tempfile.mkdtemp(prefix="scratch-", dir=self.folder))
        try:
            yield folder
        finally:
            remove_tree(folder)
            os.sync()  # The next contender must not pay for this one's writes.


class Figure(Value):
    measure: str
    measured: str
    target: str
    met: bool


class Findings(Value):
    figures: list[Figure]
    rounds: int = 1
    columns: dict[str, dict[str, str]] = {}  # noqa: RUF012
    """For the side-by-side table: a heading, and a cell for each contender."""
    curves: dict[str, list[tuple[int, float]]] = {}  # noqa: RUF012
    """For the chart: each contender's milliseconds a turn, as its conversation grows."""
    table: str = ""
    """Markdown, from a measure whose contenders are its own."""


def ratio(measure: str, ours: float, theirs: float, unit: str, at_most: float) -> Figure:
    measured = f"{number(ours)} against {number(theirs)} {unit}: **{ours / theirs:.2f}**"
    met = ours / theirs <= at_most
    return Figure(measure=measure, measured=measured, target=f"at most {at_most:g}", met=met)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 20 else f"{value:.1f}" if value >= 2 else f"{value:.2f}"


def table(heads: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [heads, ["---"] * len(heads), *rows])


def megabytes(files: Iterable[Path]) -> float:
    return sum(file.stat().st_size for file in files if file.is_file()) / 1e6


def environment() -> dict[str, str]:
    return {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
