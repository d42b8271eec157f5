"""Check the sandbox, the API key, the model, `setup` and the tests, and suggest fixes."""

import asyncio
import os
import secrets
import signal
from pathlib import Path

from rich.console import Console
from rich.text import Text
from typer import Exit

from nightcrew.cli.arguments import Base, Config, Json, Model
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, progress, say, show
from nightcrew.core.settings import TaskSettings
from nightcrew.core.state.pins import Overrides
from nightcrew.core.text import printable
from nightcrew.doctor.client import run_doctor
from nightcrew.doctor.findings import Check, DoctorInput
from nightcrew.doctor.view import conclusion, view_findings
from nightcrew.intake.overrides import overrides_of, with_overrides
from nightcrew.intake.pinning import pin
from nightcrew.intake.settings_file import from_file, settings_file
from nightcrew.views.document import Paragraph


def command(
    config: Config = None, base: Base = None, model: Model = None, as_json: Json = False
) -> None:
    asked = _doctor_input(config, overrides_of(base, model))
    pins = asked.pins
    say(f"Checking {pins.source}, on {pins.base} in {pins.settings.repo}.", "dim")
    say("That runs `setup` and the tests, so it takes as long as they do.", "dim")
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))  # To clean up.
    findings = asyncio.run(run_doctor(Session(), asked, lambda check: _print(check, as_json)))
    if as_json:
        print_json(view_findings(findings))
    else:
        show([Paragraph(f"\n{conclusion(findings)}")])
    raise Exit(0 if findings.ok else 1)


def _doctor_input(config: Path | None, overrides: Overrides) -> DoctorInput:
    """The settings as a run would pin them, with one task in place of any backlog."""
    loaded = with_overrides(from_file(settings_file(config)), overrides)
    pins = pin(loaded.with_tasks([TaskSettings(id="doctor", brief="Check up.")]), os.environ).pins
    return DoctorInput(id=f"doctor-{secrets.token_hex(6)}", pins=pins)


def _print(check: Check, as_json: bool) -> None:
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
        line(margin, ("Fix: ", "bold"), printable(check.fix).replace("\n", f"\n{margin}"))
