"""Making a workspace from nothing: check out the base commit, run `setup`, note what it made."""

import os
import subprocess
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from nightcrew.core.settings.commit import EMAIL, NAME
from nightcrew.core.values import digest
from nightcrew.host.platform import copy_command
from nightcrew.workspace.git.command import Git, nul_split
from nightcrew.workspace.git.lfs import fill_large_files, hold_as_pointers
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.submodules import fill_submodules
from nightcrew.workspace.sandbox.backend import FOLDERS
from nightcrew.workspace.sandbox.environment import check_setup_secrets
from nightcrew.workspace.sandbox.processes import Finished
from nightcrew.workspace.sandbox.sandbox import Sandbox
from nightcrew.workspace.setup.copied_files import Copied, place_copied
from nightcrew.workspace.setup.scrubbing import scrub
from nightcrew.workspace.snapshots.snapshots import Index
from nightcrew.workspace.workspace import Marker, Workspace

PARTS = (*FOLDERS, "git", "cache")
"""The folders that make up a workspace."""


class SetupFailed(Exception):
    def __init__(self, finished: Finished) -> None:
        self.finished = finished


@dataclass(frozen=True)
class Recipe:
    mirror: Mirror
    sandbox: Sandbox
    setup: str | None
    setup_limit: float
    copied: Mapping[str, Copied] = field(default_factory=dict)

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        mirror, sandbox = self.mirror, self.sandbox
        copied = [file.content for file in self.copied.values()]
        made_of = (mirror.commit, mirror.trusted, mirror.path, self.setup, sandbox.settings, copied)
        return tuple(map(str, made_of))

    @property
    def name(self) -> str:
        """It changes whenever a workspace made by this recipe would."""
        return digest(*self.inputs, self.sandbox.downloads.stamp())

    def withheld(self) -> list[bytes]:
        """The secrets of `setup`, except any that the commit or a copied file shows anyway."""
        if not (values := list(map(os.fsencode, self.sandbox.setup_secrets.values))):
            return []
        search = ("grep", "-hIF", "-f", "-", self.mirror.at_user_commit.commit)
        shown = self.mirror.git.attempt(*search, input=b"\n".join(values)).stdout
        shown += b"\n".join(file.content for file in self.copied.values())
        return [value for value in values if value not in shown]


def build(path: Path, lock: int, recipe: Recipe, cancel: threading.Event) -> Workspace:
    """`setup` gets the host's network and secrets here, so the commit must be the user's own."""
    mirror, sandbox, files = recipe.mirror, recipe.sandbox, path / "files"
    assert mirror.trusted is None
    for part in (*FOLDERS, "cache/packages"):
        (path / part).mkdir(parents=True)
    sandbox.downloads.configure_home(path / "home", sandbox.downloads_inside(path))
    mirror.new_git_dir(path / "git", files, holding=(lock,))
    own = _check_out(mirror, files)
    tracked = nul_split(own("ls-files", "-z"))
    large, absent = fill_large_files(mirror, own, tracked)
    absent += fill_submodules(mirror, files, cancel)
    place_copied(recipe.copied, files, tracked)
    if history := sandbox.backend.fixed_paths.get("history"):
        (files / ".git/objects/info/alternates").write_text(f"{history}\n")

    marker = Marker(recipe="", base=mirror.commit, index=Index(origin="", tree=""), absent=absent)
    workspace = Workspace(path, lock, sandbox, marker, cancel)
    if recipe.setup:
        _set_up(workspace, recipe)
    if sandbox.settings.allow_hosts:  # To add a module, a command needs a cache that it can write.
        copy_trees([sandbox.downloads.path / "modules"], path / "cache", (lock,))

    hold_as_pointers(workspace.git, mirror.commit, large)
    workspace.snapshots.begin([p for p in tracked if p not in large], mirror.submodules())
    marker.recipe, marker.clean = recipe.name, True
    marker.write(path)
    return workspace


def copy_trees(folders: Sequence[Path], into: Path, holding: Sequence[int]) -> None:
    command = [*copy_command(), "--", *map(str, folders), str(into)]
    if (copy := subprocess.run(command, capture_output=True, pass_fds=holding)).returncode:
        raise OSError(copy.stderr.decode(errors="replace")[:500])


def _set_up(workspace: Workspace, recipe: Recipe) -> None:
    sandbox = recipe.sandbox
    check_setup_secrets(sandbox.settings, sandbox.variables)
    finished = workspace.bash(str(recipe.setup), recipe.setup_limit, "setup")
    left = [*(workspace.path / part for part in FOLDERS), sandbox.downloads.path / "modules"]
    scrub(left, recipe.withheld())
    if finished.end != 0:
        raise SetupFailed(finished)


def _check_out(mirror: Mirror, files: Path) -> Git:
    """Check out the files with a `.git` for the agent, which only sandboxes use after `setup`."""
    own = mirror.new_git_dir(files / ".git", files, branch="work")
    tags = mirror.git(
        "for-each-ref",
        f"--merged={mirror.commit}",
        "--format=create %(refname) %(objectname)",
        "refs/tags",
    )
    own("update-ref", "--stdin", input=f"create refs/heads/work {mirror.commit}\n".encode() + tags)
    own("read-tree", "--reset", "-u", mirror.commit)
    with (files / ".git/config").open("a") as config:
        config.write(f"[user]\n    name = {NAME}\n    email = {EMAIL}\n")
    return own
