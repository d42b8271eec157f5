"""What every command that carries a person's word does: record it, wake the run, and say so."""

import os
from pathlib import Path
from typing import TYPE_CHECKING

from nightcrew.cli.terminal import print_json, say
from nightcrew.core.errors import BadInput

if TYPE_CHECKING:
    from nightcrew.cli.session import Session
    from nightcrew.intake.pinning import Pinned


def send_command(
    id: str | None,
    name: str,
    as_json: bool,
    reload: bool = False,
    config: Path | None = None,
    /,
    **fields: object,
) -> None:
    from nightcrew.cli.session import Session
    from nightcrew.doctor.preflight import check_sandbox
    from nightcrew.intake.reload import reload_settings

    if config and not reload:
        raise BadInput("--config is read only together with --reload-config.")
    session = Session()
    journal = session.journal
    run = journal.run_of_request(str(fields["request"])) if id is None else journal.run(id)
    pinned = reload_settings(journal, run, config, os.environ) if reload else None
    if pinned and session.embedded:
        check_sandbox(pinned.pins)
    send_and_confirm(session, run.id, name, pinned, **fields)
    confirm(session, run.id, name, as_json)


def send_and_confirm(
    session: "Session", id: str, name: str, pinned: "Pinned | None" = None, /, **fields: object
) -> None:
    from nightcrew.intake.commands import submit_command

    changes = submit_command(session, id, name, fields, pinned)
    if changes is not None:
        say("\n  ".join(["Reloaded the settings:", *(changes or ["nothing changed"])]))


def confirm(session: "Session", id: str, name: str, as_json: bool) -> None:
    from nightcrew.intake.commands import wake_run
    from nightcrew.views.report.cards import run_argument
    from nightcrew.views.status import view_run

    wake_run(session, id, name)
    run = session.journal.run(id)
    if run.paused:
        say(
            f"Recorded. The run is {run.status}: `nightcrew resume {run_argument(run)}` carries on."
        )
    else:
        say(f"Recorded. `nightcrew wait {run_argument(run)}` follows what comes of it.")
    if as_json:
        print_json(view_run(run, session.home))
