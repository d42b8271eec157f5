"""An eval task made ready to run: checked, pinned, and given a repository of its own."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import Settings
from nightcrew.core.state.pins import Pins
from nightcrew.core.values import digest
from nightcrew.doctor.preflight import check_keys
from nightcrew.eval.file import EvalFile, EvalTask
from nightcrew.eval.hidden_tests import HiddenTests, read_hidden
from nightcrew.host.home import Home
from nightcrew.intake.pinning import Pinned, pin
from nightcrew.intake.settings_file import LoadedSettings
from nightcrew.workspace.git.command import Git, GitError
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.repository import Repository
from nightcrew.workspace.setup.copied_files import place_copied, read_copied


@dataclass(frozen=True)
class Case:
    id: str
    pinned: Pinned
    hidden: HiddenTests

    @property
    def pins(self) -> Pins:
        return self.pinned.pins

    @property
    def fingerprint(self) -> str:
        """The same on any machine, for as long as the task asks and checks the same."""
        settings = self.pins.settings
        asked = (self.pins.commit, settings.tasks[0].brief, settings.setup, settings.test)
        return digest(*asked, self.hidden.command, digest(self.hidden.archive), *settings.check)

    def with_settings(self, settings: Settings) -> "Case":
        return replace(self, pinned=replace(self.pinned, pins=self.pins.but(settings=settings)))


def pin_cases(file: EvalFile, path: Path, variables: Mapping[str, str]) -> list[Case]:
    """All at the start, so that no edit during the eval can give two tasks different prompts."""
    return [_pin_case(file, task, path, variables) for task in file.tasks]


def _pin_case(file: EvalFile, task: EvalTask, path: Path, variables: Mapping[str, str]) -> Case:
    where = f"{path}, task `{task.id}`"
    loaded = LoadedSettings(file.settings_of(task, where), path)
    try:
        pinned = pin(loaded, variables)
        hidden = read_hidden(task.hidden, pinned.pins, variables)
    except BadInput as error:
        cause = str(error).removeprefix(f"{loaded.name}: ").replace("`base`:", "`commit`:")
        raise BadInput(f"{where}: {cause}") from None
    check_keys(pinned.pins, variables)
    # With no source, no reload can point the run at the user's repository again.
    return Case(task.id, replace(pinned, pins=pinned.pins.but(source=None)), hidden)


def with_own_repository(case: Case, folder: Path, variables: Mapping[str, str]) -> Case:
    """The case on a copy of its repository, which holds no commit after the task's own.

    Tasks share no copy: one's later commit may hold the answer to another, and its hidden tests.
    """
    original, settings = Repository(case.pins.settings.repo, variables), case.pins.settings
    folder.mkdir(parents=True)
    try:
        mirror = Mirror.fetch(Home(folder), original, case.pins.commit)
    except GitError as error:
        raise BadInput(
            f"Task `{case.id}`: cannot fetch from {original.location}: {error}"
        ) from None
    submodules = mirror.submodules()
    mirror.path.rename(folder / ".git")
    mirror.path.parent.rmdir()
    for key, value in {"core.bare": "false", **_sources(original)}.items():
        Git(folder)("config", "--file", ".git/config", "--", key, value)
    place_copied(read_copied(original.path, settings.sandbox.copy_files), folder, ())
    for name in submodules:
        if original.path and (original.path / name / ".git").exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if not os.path.lexists(folder / name):
                (folder / name).symlink_to(original.path / name)
    return case.with_settings(settings.but(repo=str(folder), notify=None))


def _sources(original: Repository) -> dict[str, str]:
    """Where the copy finds submodules and large files. Both are only ever read."""
    if original.path is None:
        return {"remote.origin.url": original.location}
    git = original.git
    common = original.path / git.line("rev-parse", "--git-common-dir")
    return {
        "remote.origin.url": git.ask("config", "remote.origin.url") or original.location,
        "lfs.storage": str(common / (git.ask("config", "lfs.storage") or "lfs")),
        **({"lfs.url": url} if (url := git.ask("config", "lfs.url")) else {}),
    }
