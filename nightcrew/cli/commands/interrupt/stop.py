"""Stop a run now, cancelling its model calls and commands. `resume` continues it.

This is the kill switch, so it works even when Temporal is down.
"""

from typing import Annotated

from typer import Argument, Option

from nightcrew.cli.arguments import By, Json
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, say, warn
from nightcrew.core.errors import BadInput
from nightcrew.intake.commands import submit_command
from nightcrew.intake.kill_switch import stop_everything
from nightcrew.service.session import login
from nightcrew.views.status import view_run


def command(
    run: Annotated[str | None, Argument(help="The run's id.")] = None,
    every: Annotated[bool, Option("--all", help="Stop all runs, and pause all schedules.")] = False,
    by: By = None,
    as_json: Json = False,
) -> None:
    if every == (run is not None):
        raise BadInput("Name one run, or give --all.")
    session = Session()
    if run is None:
        paused, stopped, problems = stop_everything(session, by or login())
    else:  # The run is not woken: workers look for this in the journal twice a second.
        submit_command(session, run, "stop", {"by": by})
        paused, stopped, problems = [], [run], []
    for name in paused:
        say(f"Paused schedule {name}. To undo that: nightcrew schedule resume {name}")
    for id in stopped:
        say(f"Stopped {id}.")
    if as_json:
        views = [view_run(session.journal.run(id), session.home) for id in stopped]
        print_json(views if every else views[0])
    if problems:
        raise BadInput("\n".join(problems))
    if stopped:
        return say("To continue: nightcrew resume RUN")
    if session.journal.run_ids(1):
        return say(f"No run is unfinished in {session.home.journal}.")
    hint = "Check that NIGHTCREW_HOME and NIGHTCREW_JOURNAL are set as when the run was started."
    return warn(f"No run was stopped: {session.home.journal} has never held one. {hint}")
