"""From command-line arguments to a new run: read the settings and the backlog, and record it."""

import asyncio
import os
from pathlib import Path

from nightcrew.cli.session import Session
from nightcrew.cli.terminal import say, say_list, warn
from nightcrew.core.errors import BadInput
from nightcrew.core.models.aliases import alias_warnings
from nightcrew.core.settings import TaskSettings
from nightcrew.core.state.pins import Backlog, Overrides, Pins
from nightcrew.core.state.run import Run
from nightcrew.core.text import count, first_line, one_line
from nightcrew.core.values import Role
from nightcrew.doctor.preflight import preflight
from nightcrew.intake import new_run
from nightcrew.intake.backlog import sources
from nightcrew.intake.overrides import with_overrides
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
    config: Path | None, brief: str | None, backlog: Backlog | None, overrides: Overrides
) -> LoadedSettings:
    loaded = with_overrides(from_file(settings_file(config), brief), overrides)
    return sources.with_backlog(loaded, backlog, os.environ, warn)


def leave_out_done(loaded: LoadedSettings, again: bool) -> tuple[LoadedSettings, dict[str, str]]:
    """Without the backlog file's tasks that an earlier run saw through. Also returns why."""
    if not (loaded.backlog and loaded.backlog.file):
        if again:
            raise BadInput("--again is read only together with --tasks.")
        return loaded, {}
    if again:
        return loaded, {}
    from nightcrew.schedules.earlier_work import already_done  # The HTTP client is slow to import.

    session = Session()
    done = already_done(session.home, session.journal, loaded, os.environ, warn)
    if done:
        say(f"Left out, as done already: {count(len(done), 'task')}. --again takes every task.")
        say_list([f"{id}: {why}" for id, why in done.items()], _TASKS_SHOWN, "dim")
    return sources.without_done(loaded, done), done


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
    if pins.overrides.model:
        say(f"Its models: {'; '.join(_models_line(pins, role) for role in pins.models)}.")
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


def _models_line(pins: Pins, role: Role) -> str:
    return f"{role} {', or else '.join(model.label for model in pins.models[role])}"


def _list_tasks(loaded: LoadedSettings) -> None:
    """So that you see at once if the backlog was misread."""
    tasks = loaded.settings.tasks
    say(f"It has {count(len(tasks), 'task')}:")
    say_list([_task_line(task) for task in tasks], _TASKS_SHOWN, "dim")


def _task_line(task: TaskSettings) -> str:
    after = f" (after {', '.join(task.after)})" if task.after else ""
    return f"{task.id}{after}: {one_line(first_line(task.brief), 60)}"
