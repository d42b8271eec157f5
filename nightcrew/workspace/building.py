"""Making a workspace from nothing: check out the base commit, run `setup`, note what it made."""

import os
import threading
from dataclasses import dataclass
from pathlib import Path

from nightcrew.core.values import digest
from nightcrew.workspace.git import EMAIL, NAME, Git, nul_split
from nightcrew.workspace.mirror import Mirror
from nightcrew.workspace.processes import Finished
from nightcrew.workspace.sandbox import HISTORY, MOUNTS, Sandbox
from nightcrew.workspace.snapshots import Index
from nightcrew.workspace.workspace import Marker, Workspace


class SetupFailed(Exception):
    def __init__(self, finished: Finished) -> None:
        self.finished = finished


@dataclass(frozen=True)
class Recipe:
    mirror: Mirror
    sandbox: Sandbox
    setup: str | None
    setup_limit: float

    @property
    def name(self) -> str:
        return digest(self.mirror.commit, self.setup, self.sandbox.settings, self.mirror.path)


def build(path: Path, lock: int, recipe: Recipe, halt: threading.Event) -> Workspace:
    for part in MOUNTS:
        (path / part).mkdir()
    mirror, files = recipe.mirror, path / "files"
    mirror.lend(path / "git", files, holding=(lock,))
    tracked = _check_out(mirror, files, recipe.sandbox)
    marker = Marker(recipe="", index=Index(origin="", tree=""))
    workspace = Workspace(path, lock, recipe.sandbox, marker, halt)
    if recipe.setup:
        finished = workspace.bash(recipe.setup, recipe.setup_limit, network=True)
        if finished.end != 0:
            raise SetupFailed(finished)

    rules = workspace.snapshots.begin(tracked, mirror.submodules())
    own = files.resolve() / ".git/info/exclude"
    if os.path.realpath(own) == str(own) and own.parent.is_dir():  # `setup` may have left a link.
        own.write_bytes(rules)
    marker.recipe, marker.clean = recipe.name, True
    marker.write(path)
    return workspace


def _check_out(mirror: Mirror, files: Path, sandbox: Sandbox) -> list[str]:
    """Lay out the files with a `.git` for the agent, which the harness never uses again."""
    own = mirror.lend(files / ".git", files)
    own("symbolic-ref", "HEAD", "refs/heads/work")
    tags = mirror.git(
        "for-each-ref",
        f"--merged={mirror.commit}",
        "--format=create %(refname) %(objectname)",
        "refs/tags",
    )
    own("update-ref", "--stdin", input=f"create refs/heads/work {mirror.commit}\n".encode() + tags)
    own("read-tree", "--reset", "-u", mirror.commit)
    tracked = nul_split(own("ls-files", "-z"))
    config = Git(files)
    config("config", "--file", ".git/config", "user.name", NAME)
    config("config", "--file", ".git/config", "user.email", EMAIL)
    if sandbox.sealed:
        (files / ".git/objects/info/alternates").write_text(f"{HISTORY}\n")
    return tracked
