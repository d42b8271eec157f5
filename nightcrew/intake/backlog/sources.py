"""Taking a run's tasks from a backlog file or from issues, at its start and on a reload."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import MAX_TASKS, TaskSettings, check_backlog
from nightcrew.core.state.pins import Backlog
from nightcrew.core.state.run import Run
from nightcrew.core.text import one_line
from nightcrew.core.values import digest
from nightcrew.intake import forge_checks
from nightcrew.intake.backlog.task_files import Listing, read_listing
from nightcrew.intake.settings_file import LoadedSettings, within_size


def with_backlog(
    loaded: LoadedSettings,
    backlog: Backlog | None,
    variables: Mapping[str, str],
    warn: Callable[[str], None],
    refused: dict[str, str] | None = None,
) -> LoadedSettings:
    """`warn` is told of whatever in the file looks like work but is not read as a task.

    A schedule gives `refused`, for the issues that do not count. Its backlog may be empty.
    """
    if backlog is None:
        return loaded
    if len(backlog.issues) > MAX_TASKS:
        raise BadInput(f"The issues are over the limit of {MAX_TASKS:,} tasks in a run.")
    listing = read_listing(Path(backlog.file)) if backlog.file else Listing([])
    tasks = _open_tasks(listing, kept=())
    if backlog.issues or backlog.labels:
        from nightcrew.intake.backlog.issues import read_issues

        forge = forge_checks.with_repository(loaded.settings, variables).forge
        tasks += (issues := read_issues(forge, backlog, variables, refused))
        if not (issues or refused):
            warn(f"No open issue is labelled {' and '.join(backlog.labels)} now.")
    if not tasks and refused is None:
        why = "every task is ticked off" if listing.ticked else "there is no task in it"
        raise BadInput("\n".join([f"{backlog.file}: {why}.", *listing.warnings]))
    for line in listing.warnings if tasks else ():
        warn(line)
    return _with_checked_tasks(loaded, tasks, backlog)


def without_done(loaded: LoadedSettings, done: Collection[str]) -> LoadedSettings:
    """As if those tasks were ticked off. The backlog remembers them, for `reloaded`."""
    if not (done and loaded.backlog):
        return loaded
    tasks = loaded.settings.tasks
    left = _open_tasks(Listing([task for task in tasks if task.id not in done], [*done]), kept=())
    digests = tuple(digest(task.brief) for task in tasks if task.id in done)
    return replace(loaded.with_tasks(left), backlog=loaded.backlog.but(done=digests))


def _with_done_ticked(listing: Listing, run: Run, backlog: Backlog) -> Listing:
    done = [
        t.id for t in listing.tasks if t.id not in run.tasks and digest(t.brief) in backlog.done
    ]
    return Listing([t for t in listing.tasks if t.id not in done], [*listing.ticked, *done])


def reloaded(loaded: LoadedSettings, run: Run) -> LoadedSettings:
    """These settings with the run's tasks, as its backlog file now has them, and any new ones.

    Issues are not read again, since anyone may have added to them after they were chosen.
    """
    if run.schedule:  # What it left out stays out, and the next scheduled run takes what is new.
        base = loaded.settings.base or run.settings.base
        own = loaded.settings.but(tasks=run.settings.tasks, base=base)
        return replace(loaded, settings=own, backlog=run.pins.backlog)
    if not (backlog := run.pins.backlog):
        return loaded
    tasks = {task.id: task for task in run.settings.tasks}
    if backlog.file and Path(backlog.file).is_file():
        listing = _with_done_ticked(read_listing(Path(backlog.file)), run, backlog)
        _check_none_was_renamed(run, listing, backlog.file)
        listed = _open_tasks(listing, kept=run.tasks)
        tasks |= {task.id: task for task in listed if task.id in tasks or task.id not in run.tasks}
    return _with_checked_tasks(loaded, list(tasks.values()), backlog)


def _with_checked_tasks(
    loaded: LoadedSettings, tasks: list[TaskSettings], backlog: Backlog
) -> LoadedSettings:
    name = backlog.file or "The backlog"
    if len(tasks) > MAX_TASKS:
        raise BadInput(f"{name} is over the limit of {MAX_TASKS:,} tasks. Split it between runs.")
    try:
        check_backlog(tasks)
    except ValueError as error:
        raise BadInput(f"{name}: {error}.".replace("?.", "?")) from None
    return within_size(replace(loaded.with_tasks(tasks), backlog=backlog), name)


def check_same_backlog(run: Run, given: Backlog | None) -> None:
    if given and given != (run.pins.backlog and run.pins.backlog.but(done=())):
        raise BadInput(
            f"Run {run.id} exists, with {_described(run.pins.backlog)}. Give only its --id to "
            "continue it, or another --id to start a new run."
        )


def _described(backlog: Backlog | None) -> str:
    if backlog is None:
        return "other tasks"
    flags = [f"--tasks {backlog.file}"] if backlog.file else []
    flags += [f"--issue {n}" for n in backlog.issues] + [f"--label {n}" for n in backlog.labels]
    return f"the tasks of {one_line(' '.join(flags), 300)}"


def _open_tasks(listing: Listing, kept: Collection[str]) -> list[TaskSettings]:
    """Drops ticked tasks from `after`: they are in the base, unless this run holds them."""
    past = set(listing.ticked).difference(kept, (task.id for task in listing.tasks))
    return [
        task.but(after=tuple(id for id in task.after if id not in past)) if task.after else task
        for task in listing.tasks
    ]


def _check_none_was_renamed(run: Run, listing: Listing, file: str) -> None:
    """A new title makes a new id, and the work would then be done twice."""
    listed = {*listing.ticked, *(task.id for task in listing.tasks)}
    new = [task.id for task in listing.tasks if task.id not in run.tasks]
    for task in (run.tasks[spec.id] for spec in run.settings.tasks if not spec.issue):
        if new and task.id not in listed and task.status not in ("done", "answered", "skipped"):
            raise BadInput(
                f"{file} no longer lists `{task.id}`, and now lists `{new[0]}`. If they are one "
                f"task, give it the id `{task.id}`. If not, `drop` the old one first."
            )
