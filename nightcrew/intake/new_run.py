"""Starting a run: `prepare_run` pins its settings, and `open_run` records it in the journal.

Between the two, callers run `doctor.preflight` where the work will run.
"""

import shlex
from collections.abc import Mapping

from nightcrew.core.errors import BadInput
from nightcrew.core.names import branch_name
from nightcrew.core.settings import Settings
from nightcrew.core.state.events import Event, RunStarted
from nightcrew.core.state.pins import Pins
from nightcrew.core.state.run import Run
from nightcrew.core.text import printable
from nightcrew.host.files import ignores_case
from nightcrew.host.home import Home
from nightcrew.intake import forge_checks
from nightcrew.intake.pinning import Pinned, pin
from nightcrew.intake.settings_file import LoadedSettings, differences
from nightcrew.journal.store import Journal, Transaction
from nightcrew.workspace.git.command import GitError
from nightcrew.workspace.git.repository import Repository

_LONGEST_ID = 1_000  # Temporal's own limit.


def check_id(id: str) -> None:
    if not id.strip() or printable(id) != id or "\n" in id or len(id.encode()) > _LONGEST_ID:
        raise BadInput(f"A run's id must be one line of text, of up to {_LONGEST_ID} bytes.")


def prepare_run(id: str, loaded: LoadedSettings, variables: Mapping[str, str]) -> Pinned:
    check_id(id)
    pinned = pin(loaded, variables)
    check_branches(id, pinned.pins, variables)
    return pinned


def check_branches(id: str, pins: Pins, variables: Mapping[str, str]) -> None:
    _check_repository(id, pins.settings, variables)
    forge_checks.check_branches_are_free(id, pins, variables)


def _check_repository(id: str, settings: Settings, variables: Mapping[str, str]) -> None:
    """git cannot make a branch whose name is taken, or whose folder's name is a branch."""
    repository = Repository(settings.repo, variables)
    folder = branch_name(id, "").removesuffix("/")
    loose = repository.path is not None and ignores_case(repository.path / ".git")
    spelled = str.lower if loose else str
    try:
        patterns = ["*"] if loose else ["nightcrew", folder, f"{folder}/*"]
        taken = {spelled(branch): branch for branch in repository.branches(*patterns)}
    except (GitError, OSError) as error:
        raise BadInput(f"Cannot list the branches of {repository.location}: {error}") from None
    wanted = {"nightcrew", folder, *(branch_name(id, task.id) for task in settings.tasks)}
    for branch in sorted(taken[name] for name in map(spelled, wanted) if name in taken):
        fix = "rename it" if "/" not in branch else "rename it, or choose another --id"
        raise BadInput(f"The branch `{branch}` is in the way of this run's branches: {fix}.")


def open_run(journal: Journal, id: str, loaded: LoadedSettings, pinned: Pinned) -> Run:
    """If the run exists already, its settings must be the same."""
    with journal.write() as tx:
        if tx.find(id) is None:
            return record_start(tx, id, pinned)
    run = journal.run(id)
    check_same(journal, run, loaded)
    return run


def check_distinct(tx: Transaction, id: str) -> None:
    twin = tx.id_in_another_case(id)
    if twin and ignores_case(Home.from_environment().folder("workspaces")):
        raise BadInput(
            f"Run {twin} exists. This file system ignores letter case, so a run {id} would share "
            "its workspaces and branches. Choose another --id."
        )


def record_start(tx: Transaction, id: str, pinned: Pinned, *also: Event) -> Run:
    check_distinct(tx, id)
    for blob in pinned.blobs:
        tx.put(blob)
    return tx.append(id, [RunStarted(pins=pinned.pins), *also])


def settings_as_written(journal: Journal, run: Run) -> Settings:
    return Settings.model_validate_json(journal.blob(run.pins.written))


def check_same(journal: Journal, run: Run, loaded: LoadedSettings) -> None:
    """Refuses settings that differ from the run's. If they have no tasks, the run's count."""
    old, new = settings_as_written(journal, run), loaded.settings
    if changes := differences(old, new if new.tasks else new.but(tasks=old.tasks)):
        id = shlex.quote(run.id)
        reload = f"retry {id} TASK" if run.finished else f"resume {id}"
        raise BadInput(
            "\n  ".join([f"Run {run.id} exists, with other settings:", *changes[:10]])
            + f"\n`nightcrew {reload} --reload-config` applies the new ones, "
            f"`nightcrew wait {id}` keeps the old, and another --id starts a new run."
        )
