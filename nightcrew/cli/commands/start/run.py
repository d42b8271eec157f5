"""Start a run, and follow it until it ends or needs you. Ctrl-C pauses it.

To see how the tasks will be read without starting anything, use `nightcrew spec`.
"""

import secrets
import time
from pathlib import Path
from typing import Annotated

from typer import Exit, Option

from nightcrew.cli.arguments import Again, Base, Brief, Config, Issues, Json, Labels, Model, Tasks
from nightcrew.cli.begin_run import backlog_of, begin_run, leave_out_done, read_settings
from nightcrew.cli.live_progress import follow, print_result
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, say
from nightcrew.core.errors import BadInput
from nightcrew.core.planning.plans import is_idle
from nightcrew.core.state.pins import Backlog
from nightcrew.core.state.run import Run
from nightcrew.intake import new_run
from nightcrew.intake.backlog import sources
from nightcrew.intake.commands import submit_command
from nightcrew.intake.overrides import check_same_overrides, overrides_of
from nightcrew.intake.settings_file import find_settings
from nightcrew.views.links import run_argument
from nightcrew.views.status import view_run


def command(
    brief: Brief = None,
    config: Config = None,
    tasks: Tasks = None,
    issue: Issues = None,
    label: Labels = None,
    again: Again = False,
    base: Base = None,
    model: Model = None,
    id: Annotated[str | None, Option(metavar="RUN", help="Name the run, or continue one.")] = None,
    detach: Annotated[bool, Option("--detach", help="Return once the run has started.")] = False,
    as_json: Json = False,
) -> None:
    session, backlog = Session(), backlog_of(brief, tasks, issue, label)
    overrides = overrides_of(base, model)
    id = id if id is not None else f"{time.strftime('%Y%m%d-%H%M')}-{secrets.token_hex(2)}"
    new_run.check_id(id)
    if run := session.journal.find(id):
        check_same_overrides(run, overrides)
        if again and run.pins.backlog and run.pins.backlog.done:
            raise BadInput(f"Run {id} exists, without the tasks that were done. Give another --id.")
        _check_unchanged(session, run, config, brief, backlog)
        say(f"Continuing run {id}.")
    else:
        loaded, done = leave_out_done(read_settings(config, brief, backlog, overrides), again)
        if done and not loaded.settings.tasks:
            say("Every task is done, so no run was started.")
            if as_json:
                print_json({"id": None, "status": "finished", "tasks": [], "left_out": done})
            return
        run = begin_run(session, id, loaded)
    try:
        if run.paused and not run.stopped:  # Only `resume` undoes `stop`.
            submit_command(session, id, "resume", {})
        temporal = None if run.finished else session.wake(id, path=True)
        if temporal and temporal.ui:
            say(f"Temporal's web UI: {temporal.ui}", "dim")
        run = session.journal.run(id)
        if detach:
            say(f"To follow it: nightcrew wait {run_argument(run)}", "dim")
            print_json(view_run(run, session.home)) if as_json else print(id)
            return
        if temporal and not is_idle(run):
            run = follow(session, id, temporal)
    except KeyboardInterrupt:
        run = session.journal.run(id)
        if not run.finished:
            submit_command(session, id, "pause", {})
            resume = f"nightcrew resume {run_argument(run)}"
            say(f"Paused. Each task finishes its current turn first. To continue: {resume}")
            if as_json:
                print_json(view_run(session.journal.run(id), session.home))
            raise Exit(3) from None
    raise Exit(print_result(session, run, as_json))


def _check_unchanged(
    session: Session, run: Run, config: Path | None, brief: str | None, backlog: Backlog | None
) -> None:
    sources.check_same_backlog(run, backlog)
    if config or brief is not None or find_settings(Path.cwd()):
        loaded = read_settings(config, brief, None, run.pins.overrides)
        loaded = sources.reloaded(loaded, run) if brief is None else loaded
        new_run.check_same(session.journal, run, loaded)
