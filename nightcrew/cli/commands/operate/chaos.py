"""The command that proves an installation by hurting it."""

import random
import signal
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

from typer import Exit, Option

from nightcrew.cli.arguments import Json
from nightcrew.cli.terminal import print_json, say
from nightcrew.core.text import printable

if TYPE_CHECKING:
    from nightcrew.chaos.verdicts import Verdict

Seed = Annotated[
    int | None, Option(metavar="N", min=0, help="Repeat an earlier choice of faults and moments.")
]
Faults = Annotated[
    int | None,
    Option(metavar="N", min=1, max=100_000, help="The long mode: N random faults on a fleet."),
]


def chaos(seed: Seed = None, faults: Faults = None, as_json: Json = False) -> None:
    """Prove this installation: inject faults in a scratch home, and check what is left."""
    from nightcrew.chaos.injections import chaos_day
    from nightcrew.chaos.random_faults import Storm
    from nightcrew.chaos.scratch import open_stage

    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    seed = random.randrange(1_000_000) if seed is None else seed
    verdicts = []
    with open_stage() as stage:
        say(f"Seed {seed}, in {stage.folder}. The model is scripted.", "dim")
        if stage.sandbox == "none":
            say("No sandbox can be had here, so the fixed commands run without one.", "yellow")
        storm = Storm(stage, seed, lambda news: say(news, "dim"))
        for verdict in storm.run(faults) if faults else chaos_day(stage, seed):
            verdicts.append(verdict)
            stage.keep |= bool(verdict.surprises)
            say(_line(verdict)) if as_json else print(_line(verdict), flush=True)
    if as_json:
        print_json(
            {
                "seed": seed,
                "passed": not stage.keep,
                "results": list(map(asdict, verdicts)),
                "faults": storm.faults if faults else None,
                "folder": str(stage.folder) if stage.keep else None,
            }
        )
    elif faults:
        print("Faults: " + ", ".join(f"{kind} x{n}" for kind, n in storm.faults.items()))
    if stage.keep:
        again = f"nightcrew chaos --seed {seed}" + (f" --faults {faults}" if faults else "")
        say(f"The logs and the evidence are in {stage.folder}. To try again: {again}", "red")
        raise Exit(1)


def _line(verdict: "Verdict") -> str:
    said = " ".join(("; ".join(verdict.surprises) or verdict.detail).split())
    return printable(f"{'SURPRISE' if verdict.surprises else 'ok':8} {verdict.name}: {said}")
