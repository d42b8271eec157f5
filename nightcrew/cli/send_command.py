"""Sending a command, such as approve or pause, to a run: record it, then wake the run."""

import os
from pathlib import Path

from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, say
from nightcrew.core.errors import BadInput
from nightcrew.core.planning.dependencies import failed_predecessor
from nightcrew.core.state.run import Run
from nightcrew.core.text import listed
from nightcrew.doctor.preflight import check_sandbox
from nightcrew.intake.commands import submit_command, wake_run
from nightcrew.intake.reload import reload_settings
from nightcrew.views.links import run_argument
from nightcrew.views.status import view_run


def send_command(
    id: str,
    name: str,
    as_json: bool,
    reload: bool = False,
    config: Path | None = None,
    model: str | None = None,
    /,
    **fields: object,
) -> None:
    for flag, given in {"--config": config, "--model": model}.items():
        if given is not None and not reload:
            raise BadInput(f"{flag} is read only together with --reload-config.")
    session = Session()
    run = session.journal.run(id)
    pinned = reload_settings(session.journal, run, config, os.environ, model) if reload else None
    if pinned and session.embedded:
        check_sandbox(pinned.pins)
    changes = submit_command(session, id, name, fields, pinned)
    if changes is not None:
        say("\n  ".join(["Reloaded the settings:", *(changes or ["nothing changed"])]))
    if pinned and pinned.pins.overrides.flags:
        say(f"The run keeps {pinned.pins.overrides.flags}, whatever the file says.")
    if fields.get("all"):
        _list_retried(run, session.journal.run(id))
    wake_and_confirm(session, id, name, as_json)


def _list_retried(before: Run, after: Run) -> None:
    shelf = [task for task in before.backlog if task.status == "shelved"]
    held = [t.id for t in shelf if after.tasks[t.id] == t and failed_predecessor(after, t)]
    say(f"Retrying {listed([task.id for task in shelf if task.id not in held], 30)}.")
    if held:
        say(f"Still shelved, and after a task that was dropped: {listed(held, 30)}.")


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
