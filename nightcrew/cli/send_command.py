"""Sending a command, such as approve or pause, to a run: record it, then wake the run."""

import os
from pathlib import Path

from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, say
from nightcrew.core.errors import BadInput
from nightcrew.doctor.preflight import check_sandbox
from nightcrew.intake.commands import submit_command, wake_run
from nightcrew.intake.reload import reload_settings
from nightcrew.views.report.cards import run_argument
from nightcrew.views.status import view_run


def send_command(
    id: str,
    name: str,
    as_json: bool,
    reload: bool = False,
    config: Path | None = None,
    /,
    **fields: object,
) -> None:
    if config and not reload:
        raise BadInput("--config is read only together with --reload-config.")
    session = Session()
    run = session.journal.run(id)
    pinned = reload_settings(session.journal, run, config, os.environ) if reload else None
    if pinned and session.embedded:
        check_sandbox(pinned.pins)
    changes = submit_command(session, id, name, fields, pinned)
    if changes is not None:
        say("\n  ".join(["Reloaded the settings:", *(changes or ["nothing changed"])]))
    wake_and_confirm(session, id, name, as_json)


def wake_and_confirm(session: Session, id: str, name: str, as_json: bool) -> None:
    wake_run(session, id, name)
    run = session.journal.run(id)
    argument = run_argument(run)
    if run.paused:
        say(f"Recorded. The run is {run.status}. To continue it: nightcrew resume {argument}")
    else:
        say(f"Recorded. To follow the run: nightcrew wait {argument}")
    if as_json:
        print_json(view_run(run, session.home))
