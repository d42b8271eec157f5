"""Draws the curves on standard input, as SVG on standard output."""

import json
import sys

from matplotlib import rcParams
from matplotlib.figure import Figure


def main() -> None:
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "chart", "font.size": 10})
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for name, points in json.load(sys.stdin).items():
        axes.plot(*zip(*points, strict=True), label=name, lw=3 if name == "nightcrew" else 1.5)
    axes.set(xlabel="Turns in the conversation", ylabel="Milliseconds a turn (lower is better)")
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", alpha=0.3)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    figure.savefig(sys.stdout.buffer, format="svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    main()
