"""From command-line arguments to a new run: read the settings and the backlog, and record it."""

import asyncio
import os
from pathlib import Path

from nightcrew.cli.session import Session
from nightcrew.cli.terminal import say, warn
from nightcrew.core.errors import BadInput
from nightcrew.core.models.aliases import alias_warnings
from nightcrew.core.state.pins import Backlog, Pins
from nightcrew.core.state.run import Run
from nightcrew.core.text import count, one_line
from nightcrew.doctor.preflight import preflight
from nightcrew.intake import new_run
from nightcrew.intake.backlog.sources import with_backlog
from nightcrew.intake.settings_file import LoadedSettings, from_file, settings_file
from nightcrew.service.client import Temporal
from nightcrew.workspace.git.repository import Repository

_TASKS_SHOWN = 30


def backlog_of(
    brief: str | None, file: Path | None, issues: list[int] | None, labels: list[str] | None
) -> Backlog | None:
    if not (file or issues or labels):
        if brief and brief.endswith((".md", ".toml", ".json")) and os.path.isfile(brief):  # noqa: PTH113 - Path raises on a long name.
            raise BadInput(f"{brief} is a file, and not a brief. Did you mean --tasks {brief}?")
        return None
    if brief is not None:
        raise BadInput(
            f"`{one_line(brief, 40)}` is read as a brief, which cannot go with a backlog. Give "
            "--issue before each number, and put a name that has spaces in quotes."
        )
    if not all(label.strip() for label in labels or ()):
        raise BadInput("--label needs a name. An empty one would match every open issue.")
    return Backlog(
        file=os.path.abspath(file) if file else None,  # noqa: PTH100 - a link is not followed.
        issues=tuple(dict.fromkeys(issues or ())),
        labels=tuple(dict.fromkeys(labels or ())),
    )


def read_settings(
    config: Path | None, brief: str | None, backlog: Backlog | None
) -> LoadedSettings:
    return with_backlog(from_file(settings_file(config), brief), backlog, os.environ, warn)


def begin_run(session: Session, id: str, loaded: LoadedSettings) -> Run:
    if full := session.home.disk_full():
        raise BadInput(f"{full} Make room, then start the run.")
    pinned = new_run.prepare_run(id, loaded, os.environ)
    pins = pinned.pins
    if session.embedded:
        variables = {**session.send_variables(id, pins, path=True), **os.environ}
        warn(*preflight(pins, variables))
    # A run that is recorded will start, so it must not be recorded by a command that then fails.
    asyncio.run(Temporal.connect(session.home))
    session.expect_run(id)
    started = new_run.open_run(session.journal, id, loaded, pinned)
    say(f"Run {id} starts from {pins.base} at {pins.commit[:10]}, in {pins.settings.repo}.")
    if pins.backlog:
        _list_tasks(loaded)
    if Repository(pins.settings.repo, os.environ).has_uncommitted_work():
        warn("Your uncommitted work is left alone, and is not part of the run.")
    warn_about_models(pins)
    if not pins.settings.sandbox.isolated:
        warn("There is no sandbox: the agent's commands can do anything that you can.")
    return started


def warn_about_models(pins: Pins) -> None:
    if pins.scripted:
        warn("The model is scripted: it gives fixed replies, and is not a real model.")
    if pins.settings.budget.usd and pins.subscribed:
        warn("A subscription spends no dollars. Limit this run with `budget.tokens` or `turns`.")
    warn(*alias_warnings(pins))


def _list_tasks(loaded: LoadedSettings) -> None:
    """So that you see at once if the backlog was misread."""
    tasks = loaded.settings.tasks
    say(f"It has {count(len(tasks), 'task')}:")
    for task in tasks[:_TASKS_SHOWN]:
        after = f" (after {', '.join(task.after)})" if task.after else ""
        say(f"  {task.id}{after}: {one_line(task.brief.strip().splitlines()[0], 60)}", "dim")
    if len(tasks) > _TASKS_SHOWN:
        say(f"  and {len(tasks) - _TASKS_SHOWN:,} more", "dim")
