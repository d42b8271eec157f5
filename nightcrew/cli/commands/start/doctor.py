"""Commands for before the first run."""

import os
import secrets
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from rich.console import Console
from rich.text import Text
from typer import Exit, Option

from nightcrew.cli.arguments import Config, Json
from nightcrew.cli.terminal import print_json, progress, say, show
from nightcrew.core.text import printable
from nightcrew.views.document import Commands, Heading, Output, Paragraph

if TYPE_CHECKING:
    from nightcrew.doctor.findings import Check, DoctorInput

ModelName = Annotated[
    str | None, Option(metavar="PROVIDER:MODEL", help="Default: one whose key is set.")
]
Test = Annotated[str | None, Option(metavar="COMMAND", help="Default: the project's usual one.")]
Force = Annotated[bool, Option("--force", help="Replace the settings file.")]


def init(
    model: ModelName = None, test: Test = None, force: Force = False, as_json: Json = False
) -> None:
    """Look at the repository, and write a nightcrew.toml for it."""
    from nightcrew.intake.init import draft, key_of

    made = draft(Path.cwd(), model, test, os.environ)
    made.write(overwrite=force)
    say(f"Wrote {made.path}, for {made.plan.tool}.")
    for note in made.plan.notes:
        say(note, "yellow")
    for other in made.others:
        both = " and ".join(f"`{command}`" for command in (other.setup, other.test))
        say(f"The repository uses {other.tool} too. To test that part, add {both}.", "yellow")
    if as_json:
        print_json({"path": str(made.path), "tool": made.plan.tool, "settings": made.document})
        return
    key = key_of(made.model)
    steps = [(f"export {key}=...", "the model's key")] if key and not os.environ.get(key) else []
    steps += [
        ("nightcrew doctor", "try the key, the model, `setup` and the tests"),
        ('nightcrew run "what to change"', "the first task"),
    ]
    show([Output(made.text.rstrip()), Heading("Next"), Commands(steps)])


def doctor(config: Config = None, as_json: Json = False) -> None:
    """Try the sandbox, the key, the model, `setup` and the tests, and name the fix for each."""
    import asyncio

    from nightcrew.cli.session import Session
    from nightcrew.doctor.client import run_doctor
    from nightcrew.doctor.view import conclusion, view_findings

    checkup = _checkup(config)
    settings = checkup.pins.settings
    say(f"Checking {checkup.pins.source}, on {checkup.pins.base} in {settings.repo}.", "dim")
    findings = asyncio.run(run_doctor(Session(), checkup, lambda check: _tell(check, as_json)))
    if as_json:
        print_json(view_findings(findings))
    else:
        show([Paragraph(f"\n{conclusion(findings)}")])
    raise Exit(0 if findings.ok else 1)


def _checkup(config: Path | None) -> "DoctorInput":
    """The settings as a run would pin them, with one task in place of any backlog."""
    from nightcrew.core.settings import TaskSettings
    from nightcrew.doctor.findings import DoctorInput
    from nightcrew.intake.pinning import pin
    from nightcrew.intake.settings_file import LoadedSettings, from_file, settings_file

    written = from_file(settings_file(config))
    settings = written.settings.but(tasks=(TaskSettings(id="doctor", brief="Check up."),))
    pins = pin(LoadedSettings(settings, written.source), os.environ).pins
    return DoctorInput(id=f"doctor-{secrets.token_hex(6)}", pins=pins)


def _tell(check: "Check", as_json: bool) -> None:
    colour = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": "dim"}[check.status]
    console = progress if as_json else Console(highlight=False)
    margin = " " * 18

    def line(*parts: str | tuple[str, str]) -> None:
        console.print(Text.assemble(*parts), soft_wrap=True)

    detail = printable(check.detail).replace("\n", f"\n{margin}")
    line((f"{check.status:<9}", colour), (f"{check.name:<9}", "bold"), detail)
    for printed in printable(check.output or "").splitlines():
        line(margin, (f"| {printed}", "dim"))
    if check.fix:
        line(margin, ("Fix: ", "bold"), printable(check.fix))
