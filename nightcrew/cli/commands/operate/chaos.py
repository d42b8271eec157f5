"""Test that this installation recovers from faults, such as a killed worker.

It uses a temporary home and a scripted model, and exits 1 if a check fails.
"""

import random
from dataclasses import asdict
from typing import Annotated

from typer import Exit, Option

from nightcrew.chaos.injections import run_injections
from nightcrew.chaos.random_faults import RandomFaults
from nightcrew.chaos.testbed import open_testbed
from nightcrew.chaos.verdicts import Verdict
from nightcrew.cli.arguments import Json
from nightcrew.cli.terminal import exit_on_signals, print_json, say, warn
from nightcrew.core.text import printable

Seed = Annotated[
    int | None, Option(metavar="N", min=0, help="Repeat an earlier test's faults and timing.")
]
Faults = Annotated[
    int | None,
    Option(metavar="N", min=1, max=100_000, help="Inject N random faults into several workers."),
]


def command(seed: Seed = None, faults: Faults = None, as_json: Json = False) -> None:
    exit_on_signals()
    seed = random.randrange(1_000_000) if seed is None else seed
    verdicts = []
    with open_testbed() as testbed:
        say(f"Seed {seed}, in {testbed.folder}. The model is scripted.", "dim")
        if testbed.sandbox == "none":
            warn("No sandbox is available here, so the scripted commands run without one.")
        random_faults = RandomFaults(testbed, seed, lambda news: say(news, "dim"))
        for verdict in random_faults.run(faults) if faults else run_injections(testbed, seed):
            verdicts.append(verdict)
            testbed.keep |= bool(verdict.surprises)
            say(_line(verdict)) if as_json else print(_line(verdict), flush=True)
    if as_json:
        print_json(
            {
                "seed": seed,
                "passed": not testbed.keep,
                "results": list(map(asdict, verdicts)),
                "faults": random_faults.faults if faults else None,
                "folder": str(testbed.folder) if testbed.keep else None,
            }
        )
    elif faults:
        print("Faults: " + ", ".join(f"{kind} x{n}" for kind, n in random_faults.faults.items()))
    if testbed.keep:
        again = f"nightcrew chaos --seed {seed}" + (f" --faults {faults}" if faults else "")
        say(f"The logs and the evidence are in {testbed.folder}. To try again: {again}", "red")
        raise Exit(1)


def _line(verdict: Verdict) -> str:
    said = " ".join(("; ".join(verdict.surprises) or verdict.detail).split())
    return printable(f"{'FAILED' if verdict.surprises else 'ok':8} {verdict.name}: {said}")
