"""`--reload-config`: giving an existing run new settings."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import timedelta, timezone
from pathlib import Path

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import Settings, check_backlog
from nightcrew.core.state.events import RunReconfigured
from nightcrew.core.state.run import Run
from nightcrew.host.home import Home
from nightcrew.intake.backlog.sources import reloaded
from nightcrew.intake.new_run import settings_as_written
from nightcrew.intake.overrides import overrides_of, with_overrides
from nightcrew.intake.pinning import Pinned, pin
from nightcrew.intake.settings_file import LoadedSettings, differences, from_file
from nightcrew.journal.store import Journal, Transaction
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.repository import Repository


def reload_settings(
    journal: Journal,
    run: Run,
    config: Path | None,
    variables: Mapping[str, str],
    model: str | None = None,
) -> Pinned:
    """Read and pin the settings file again. The run keeps its flags, and every task it has."""
    run.check_unpruned("changed")
    if run.fork:  # A reload would bring its origin's effects back.
        raise BadInput(
            f"Run {run.id} is a fork, and keeps its settings. Fork it again with --model, or top "
            "it up."
        )
    source = config or (Path(run.pins.source) if run.pins.source else None)
    if source is None:
        raise BadInput(f"Run {run.id} was not started from a file. Name one with --config.")
    if not config and not source.exists():
        raise BadInput(f"{source} is gone. If it has moved, name it with --config.")
    # A scheduled run keeps its schedule's time zone, whichever machine reloads it.
    zone = timezone(timedelta(seconds=run.pins.utc_offset)) if run.schedule else None
    flags = run.pins.overrides
    flags = flags if model is None else overrides_of(flags.base, model)
    loaded = reloaded(with_overrides(from_file(source, zone=zone), flags), run)
    old = settings_as_written(journal, run)
    if loaded.settings.repo != old.repo:
        _check_moved(run, loaded, variables)
    submitted = any(task.checks.rounds for task in run.tasks.values())
    if submitted and (loaded.settings.deliver, loaded.settings.base) != (old.deliver, old.base):
        raise BadInput(f"{source}: `deliver` and `base` cannot change once work was submitted.")
    tasks = {task.id: task for task in old.tasks}
    for task in loaded.settings.tasks:
        if task.id in tasks or loaded.backlog:
            tasks[task.id] = task
    # The default base is the branch that was checked out at the start, not the one that is now.
    pinned = pin(loaded.with_tasks(tasks.values()), variables, run.pins.base)
    if any(task.delivery.pull_request for task in run.tasks.values()):
        for key in ("kind", "repository", "fork"):
            if getattr(pinned.pins.settings.forge, key) != getattr(run.settings.forge, key):
                raise BadInput(
                    f"{source}: `forge.{key}` cannot change once a pull request was opened."
                )
    workdir = (run.pins if loaded.settings.repo == old.repo else pinned.pins).workdir
    return Pinned(pinned.pins.but(workdir=workdir), pinned.blobs)


def _check_moved(run: Run, loaded: LoadedSettings, variables: Mapping[str, str]) -> None:
    """`repo` may change only to follow the run's own repository."""
    old, commit = Repository(run.settings.repo, variables), run.pins.commit
    new = Repository.around(loaded.settings.repo, variables)
    if not (old.path and old.path.resolve() == new.path):
        with suppress(GitError):
            old.branches(run.pins.base)
            raise BadInput(
                f"{loaded.name}: `repo` cannot change within a run while {old.location} is still "
                "there. Start a new run."
            )
    try:
        Mirror.fetch(Home.from_environment(), new, commit)
    except GitError as error:
        raise BadInput(
            f"{loaded.name}: `repo` must be the repository of run {run.id}, and its commit "
            f"{commit[:10]} cannot be fetched from {new.location}: {error}"
        ) from None


def reconfigure(tx: Transaction, id: str, pinned: Pinned) -> list[str]:
    """Records the new settings, and returns a line for each change."""
    old, new = tx.run(id).pins, pinned.pins
    _check_order(tx.run(id), new.settings)
    changes = differences(old.settings, new.settings)
    if old.commit != new.commit:
        changes.append(f"tasks not yet begun start from {new.commit[:10]}, not {old.commit[:10]}")
    if [m.script for m in old.all_models] != [m.script for m in new.all_models]:
        changes.append("the scripted replies")
    if old.prompts != new.prompts:
        changes.append("the prompts, for conversations not yet begun")
    for blob in pinned.blobs:
        tx.put(blob)
    tx.append(id, [RunReconfigured(pins=new, changes=tuple(changes))])
    return changes


def _check_order(run: Run, settings: Settings) -> None:
    """Checks `after` as the run would hold it: added tasks count, and done ones do not change."""
    held = {task.id: task.spec for task in run.backlog}
    done = {task.id: task.spec for task in run.backlog if task.succeeded}
    try:
        check_backlog(list((held | {task.id: task for task in settings.tasks} | done).values()))
    except ValueError as error:
        raise BadInput(f"With the tasks that run {run.id} has, {error}.") from None
