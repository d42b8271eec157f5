"""Hidden tests. No agent sees them: they run after the task, in a workspace of their own."""

import io
import tarfile
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from nightcrew.core.errors import BadInput
from nightcrew.core.state.pins import Pins
from nightcrew.core.text import decode_output
from nightcrew.core.values import GitId
from nightcrew.eval.file import Hidden
from nightcrew.host.home import Home
from nightcrew.service.recipes import recipe_in
from nightcrew.workspace.cache import Workspaces
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.repository import Repository
from nightcrew.workspace.sandbox.processes import Finished

_MAX_BYTES = 20 * 2**20
_IGNORED = {".git", "__pycache__", ".pytest_cache", ".DS_Store"}
_ARCHIVE = ".nightcrew-hidden.tar"
# tar replaces a link that an agent left in a test's place, where a write would follow it.
_UNPACK = f"command -p tar -xmof {_ARCHIVE} && command -p rm {_ARCHIVE}"
_LINES_SHOWN, _CHARACTERS_SHOWN = 15, 2_000


@dataclass(frozen=True)
class HiddenTests:
    command: str
    archive: bytes = field(repr=False)

    def run(
        self, workspaces: Workspaces, limit: float, snapshot: GitId | None, packs: Sequence[bytes]
    ) -> Finished:
        """On a fresh copy of `snapshot`, or else of the base commit as `setup` leaves it."""
        try:
            with workspaces.open("hidden", snapshot, lambda: packs, fresh=True) as workspace:
                if workspace.failed_setup:
                    return workspace.failed_setup
                if self.archive:
                    workspace.write(_ARCHIVE, self.archive)
                    if (unpacked := workspace.bash(_UNPACK, limit)).end != 0:
                        raise BadInput(f"The hidden files cannot be unpacked: {tail(unpacked)}")
                return workspace.bash(self.command, limit)
        finally:
            workspaces.discard("hidden")


def workspaces_for(home: Home, pins: Pins, variables: Mapping[str, str]) -> Workspaces:
    """Kept apart from the run's workspaces, which the worker removes."""
    mirror = Mirror.fetch(home, Repository(pins.settings.repo, variables), pins.commit)
    id, recipe = pins.settings.tasks[0].id, recipe_in(home, pins, variables, mirror)
    return Workspaces(home.folder("hidden") / id, id, recipe, threading.Event())


def tail(finished: Finished) -> str:
    lines = decode_output(finished.output).strip().splitlines()[-_LINES_SHOWN:]
    return "\n".join(lines)[-_CHARACTERS_SHOWN:]


def read_hidden(hidden: Hidden, pins: Pins, variables: Mapping[str, str]) -> HiddenTests:
    if hidden.files is None:
        return HiddenTests(pins.in_workdir(hidden.test), b"")
    folder = Path(hidden.files)
    try:
        if not folder.is_dir():
            raise BadInput("is not a folder. Name one that is laid out like the repository.")
        _check_hidden(folder.resolve(), pins, variables)
        return HiddenTests(pins.in_workdir(hidden.test), _archive(folder))
    except OSError as error:
        raise BadInput(f"`hidden.files`: cannot read {error.filename}: {error.strerror}.") from None
    except BadInput as error:
        raise BadInput(f"`hidden.files`: {folder} {error}") from None


def _check_hidden(folder: Path, pins: Pins, variables: Mapping[str, str]) -> None:
    for shown in (Path(path).resolve() for path in pins.settings.sandbox.read):
        if folder.is_relative_to(shown) or shown.is_relative_to(folder):
            raise BadInput(f"is shown to the agents, since `sandbox.read` has {shown}.")
    repository = Repository(pins.settings.repo, variables)
    if repository.path and folder.is_relative_to(repository.path):
        within = f":(literal){folder.relative_to(repository.path)}"
        if repository.git.ask("rev-list", "-1", pins.commit, "--", within):
            raise BadInput(
                "is in the task's commit or its history, where the agents can read it. Name an "
                "earlier `commit`, or keep the hidden tests outside the repository."
            )


def _archive(folder: Path) -> bytes:
    """The same files give the same bytes, whatever their owner and times."""
    names = sorted(path.relative_to(folder) for path in folder.rglob("*"))
    names = [name for name in names if not _IGNORED & {*name.parts}]
    for name in names:
        if (folder / name).is_symlink() and not (folder / name).is_file():
            raise BadInput(
                f"holds the link {name}, which leads to no file. Use a copy in its place."
            )
    if not (files := [name for name in names if (folder / name).is_file()]):
        raise BadInput("holds no file.")
    if sum((folder / name).stat().st_size for name in files) > _MAX_BYTES:
        raise BadInput(f"is over the limit of {_MAX_BYTES // 2**20} MB.")
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name in files:
            content, entry = (folder / name).read_bytes(), tarfile.TarInfo(str(name))
            entry.size = len(content)
            entry.mode = 0o755 if (folder / name).stat().st_mode & 0o100 else 0o644
            archive.addfile(entry, io.BytesIO(content))
    return packed.getvalue()
