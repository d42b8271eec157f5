"""Start a new run from a checkpoint, with one thing changed. The original is untouched."""

import os
from typing import Annotated

from typer import Option

from nightcrew.cli.arguments import By, Checkpoint, Json, Model, RunId
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, say, warn
from nightcrew.core.approvals.commands import BaseCommand
from nightcrew.core.validation import validate
from nightcrew.doctor import preflight
from nightcrew.intake.commands import wake_run
from nightcrew.rewind import forks
from nightcrew.rewind.amendments import Amendment
from nightcrew.service.session import login
from nightcrew.views.links import run_argument
from nightcrew.views.status import view_run


def command(
    run: RunId,
    checkpoint: Checkpoint,
    id: Annotated[str | None, Option(metavar="NEW", help="Its id. Default: RUN-fork-1.")] = None,
    message: Annotated[str | None, Option(metavar="TEXT", help="Tell the coder this.")] = None,
    brief: Annotated[str | None, Option(metavar="TEXT", help="Replace the brief.")] = None,
    result: Annotated[
        str | None, Option(metavar="TEXT", help="Replace the result of turn N's tool call.")
    ] = None,
    call: Annotated[
        int | None, Option(metavar="K", help="Which call --result is for, if there were several.")
    ] = None,
    model: Model = None,
    by: By = None,
    as_json: Json = False,
) -> None:
    given = {"message": message, "brief": brief, "result": result, "call": call, "model": model}
    amendment = validate(Amendment, given, "fork")
    by = validate(BaseCommand, {"by": by}, "fork").by or login()
    session = Session()
    journal = session.journal
    past = session.state_at(run, checkpoint, "forked")
    planned = forks.plan_fork(journal, past, amendment, os.environ)
    id = forks.free_id(journal, past.run) if id is None else id
    forks.check_id_is_free(journal, planned, id, os.environ)
    if session.embedded:
        preflight.check_sandbox(planned.pins)
        held = session.send_variables(id, planned.pins, path=True)
        preflight.check_keys(planned.pins, {**held, **os.environ})
    session.expect_run(id)
    forked = forks.open_fork(journal, id, planned, by, session.via)
    say(f"Run {id} continues from {past.checkpoint} of {run}.")
    if past.run.settings.effects:
        warn("A fork performs no effects.")
    if forked.settings.deliver != past.run.settings.deliver:
        warn("It builds on other tasks' work, so it is delivered as a branch.")
    wake_run(session, id, "resume")  # Like `resume`, this gives the service the current PATH.
    name = run_argument(forked)
    say(f"To follow it: nightcrew wait {name}\nTo compare the two: nightcrew futures {name}", "dim")
    print_json(view_run(journal.run(id), session.home)) if as_json else print(id)
