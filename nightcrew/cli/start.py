"""Commands that start a run or follow one."""

import os
import secrets
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

from nightcrew.cli.arguments import Config, Json, RunId
from nightcrew.cli.terminal import print_json, say
from nightcrew.core.errors import BadInput

if TYPE_CHECKING:
    from nightcrew.cli.session import Session
    from nightcrew.core.state import Run
    from nightcrew.intake.written import Written

Brief = Annotated[str | None, Argument(help="One task, in place of those in the settings.")]


def run(
    brief: Brief = None,
    config: Config = None,
    id: Annotated[str | None, Option(metavar="RUN", help="Name the run, or continue one.")] = None,
    detach: Annotated[bool, Option("--detach", help="Return once it has started.")] = False,
    as_json: Json = False,
) -> None:
    """Work through the tasks, and follow until the run ends or needs a person."""
    from nightcrew.cli.decide import speak
    from nightcrew.cli.following import conclude, follow
    from nightcrew.cli.session import Session
    from nightcrew.core.steps import at_rest
    from nightcrew.intake import opening
    from nightcrew.views.cards import run_argument
    from nightcrew.views.status import view_run

    session = Session()
    id = id if id is not None else f"{time.strftime('%Y%m%d-%H%M')}-{secrets.token_hex(2)}"
    opening.check_id(id)
    if current := session.journal.find(id):
        if written := _read_settings(config, brief, needed=brief is not None):
            opening.check_same(session.journal, current, written)
        say(f"Continuing run {id}.")
    else:
        written = _read_settings(config, brief, needed=True)
        assert written
        current = begin_run(session, id, written)
    try:
        if current.paused and not current.stopped:  # Only `resume` undoes the kill switch.
            speak(session, id, "resume")
        temporal = None if current.finished else session.wake(id, path=True)
        if temporal and temporal.ui:
            say(f"Temporal's web UI: {temporal.ui}", "dim")
        current = session.journal.run(id)
        if detach:
            say(f"`nightcrew wait {run_argument(current)}` follows it.", "dim")
            print_json(view_run(current, session.home)) if as_json else print(id)
            return
        if temporal and not at_rest(current):
            current = follow(session, id, temporal)
    except KeyboardInterrupt:
        current = session.journal.run(id)
        if not current.finished:
            speak(session, id, "pause")
            say(
                "Paused. Turns under way will finish. "
                f"To carry on: nightcrew resume {run_argument(current)}"
            )
            if as_json:
                print_json(view_run(session.journal.run(id), session.home))
            raise Exit(3) from None
    raise Exit(conclude(session, current, as_json))


def begin_run(session: "Session", id: str, written: "Written") -> "Run":
    from nightcrew.intake import opening
    from nightcrew.workspace.repository import Repository

    if trouble := session.home.disk_trouble():
        raise BadInput(f"{trouble.partition('Work waits')[0]}Make room, then start the run.")
    pinned = opening.prepare_run(id, written, os.environ)
    pins = pinned.pins
    if session.embedded:
        opening.check_sandbox(pins)
        opening.check_keys(pins, {**session.hand_over(id, pins, path=True), **os.environ})
    started = opening.open_run(session.journal, id, written, pinned)
    say(f"Run {id} starts from {pins.base} at {pins.commit[:10]}, in {pins.settings.repo}.")
    if Repository(pins.settings.repo, os.environ).has_uncommitted_work():
        say("Your uncommitted work is left alone, and is not part of the run.", "yellow")
    if any(model.script for model in pins.all_models):
        say("The model is scripted: it gives fixed replies, and is not a real model.", "yellow")
    if pins.settings.sandbox.kind == "none":
        say("There is no sandbox: the agent's commands can do anything that you can.", "yellow")
    return started


def wait(run: RunId, as_json: Json = False) -> None:
    """Follow a run until it ends or needs a person. Ctrl-C leaves it working."""
    from nightcrew.cli.following import conclude, follow
    from nightcrew.cli.session import Session
    from nightcrew.core.steps import at_rest

    session = Session()
    current = session.journal.run(run)
    if not at_rest(current):
        current = follow(session, run, session.wake(run))
    raise Exit(conclude(session, current, as_json))


def spec(brief: Brief = None, config: Config = None, as_json: Json = True) -> None:
    """Check the settings, and print them as the input of the `Run` workflow. Always JSON."""
    written = _read_settings(config, brief, needed=True)
    assert written
    print(written.json)


def demo() -> None:
    """See a night in a minute, with a scripted model and no key."""
    from nightcrew.cli.demo import run_demo

    raise Exit(run_demo())


def _read_settings(config: Path | None, brief: str | None, needed: bool) -> "Written | None":
    from nightcrew.intake.written import NO_SETTINGS, find_settings, from_file

    path = config or find_settings(Path.cwd())
    if path is None and needed:
        raise BadInput(NO_SETTINGS)
    return from_file(path, brief) if path else None
