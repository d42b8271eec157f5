"""Making a workspace from nothing: check out the base commit, run `setup`, note what it made."""

import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path

from nightcrew.core.settings.commit import EMAIL, NAME
from nightcrew.core.values import digest
from nightcrew.host.files import remove_tree
from nightcrew.host.platform import copy_command
from nightcrew.workspace.git.command import Git, nul_split
from nightcrew.workspace.git.lfs import fill_large_files, hold_as_pointers
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.submodules import fill_submodules
from nightcrew.workspace.sandbox.backend import FOLDERS
from nightcrew.workspace.sandbox.environment import check_setup_secrets
from nightcrew.workspace.sandbox.processes import Finished
from nightcrew.workspace.setup.copied_files import place_copied
from nightcrew.workspace.setup.footprint import Observer
from nightcrew.workspace.setup.recipe import Recipe, SetupFailed
from nightcrew.workspace.setup.results import DamagedResult, Results
from nightcrew.workspace.setup.scrubbing import scrub
from nightcrew.workspace.snapshots.snapshots import Index
from nightcrew.workspace.workspace import Marker, Workspace

PARTS = (*FOLDERS, "git", "cache")
"""The folders that make up a workspace."""


def build(path: Path, lock: int, recipe: Recipe, cancel: threading.Event) -> Workspace:
    """`setup` gets the host's network and secrets here, so the commit must be the user's own."""
    mirror, sandbox, files = recipe.mirror, recipe.sandbox, path / "files"
    assert mirror.trusted is None
    for part in (*FOLDERS, "cache/packages"):
        (path / part).mkdir(parents=True)
    sandbox.downloads.configure_home(path / "home", sandbox.downloads_inside(path))
    mirror.new_git_dir(path / "git", files, holding=(lock,))
    mirror.update_tags(cancel)
    tags = _tags(mirror)
    own = _check_out(mirror, files, tags)
    tracked = nul_split(own("ls-files", "-z"))
    large, absent = fill_large_files(mirror, own, tracked)
    absent += fill_submodules(mirror, files, cancel)
    place_copied(recipe.copied, files, tracked)
    if history := sandbox.backend.fixed_paths.get("history"):
        (files / ".git/objects/info/alternates").write_text(f"{history}\n")

    marker = Marker(recipe="", base=mirror.commit, index=Index(origin="", tree=""), absent=absent)
    workspace = Workspace(path, lock, sandbox, marker, cancel)
    try:
        if recipe.setup:
            results = Results(recipe, path, lock, digest(tags), absent)
            _set_up(workspace, own, recipe, results, cancel)
    except DamagedResult:
        for part in PARTS:
            remove_tree(path / part)
        return build(path, lock, recipe, cancel)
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


def _set_up(
    workspace: Workspace, own: Git, recipe: Recipe, results: Results, cancel: threading.Event
) -> None:
    check_setup_secrets(recipe.sandbox.settings, recipe.sandbox.variables)
    if not recipe.is_cached:
        _finish(workspace, recipe, _run_setup(workspace, recipe))
        return
    with results.turn(cancel):
        if results.restore():
            return
        observer = Observer(workspace.path, own)
        finished = _run_setup(workspace, recipe)
        footprint = observer.footprint()  # Before the scrubbing, which reads every file.
        _finish(workspace, recipe, finished)
        if footprint.written:  # Or else it is run for what it does elsewhere.
            results.save(footprint)


def _run_setup(workspace: Workspace, recipe: Recipe) -> Finished:
    return workspace.bash(str(recipe.setup), recipe.setup_limit, "setup")


def _finish(workspace: Workspace, recipe: Recipe, finished: Finished) -> None:
    left = [*(workspace.path / part for part in FOLDERS), recipe.sandbox.downloads.path / "modules"]
    scrub(left, recipe.withheld())
    if finished.end != 0:
        raise SetupFailed(finished)


def _tags(mirror: Mirror) -> bytes:
    """Those in the commit's history, as input for `git update-ref`."""
    form = "--format=create %(refname) %(objectname)"
    return mirror.git("for-each-ref", f"--merged={mirror.commit}", form, "refs/tags")


def _check_out(mirror: Mirror, files: Path, tags: bytes) -> Git:
    """Check out the files with a `.git` for the agent, which only sandboxes use after `setup`."""
    own = mirror.new_git_dir(files / ".git", files, branch="work")
    own("update-ref", "--stdin", input=f"create refs/heads/work {mirror.commit}\n".encode() + tags)
    own("read-tree", "--reset", "-u", mirror.commit)
    with (files / ".git/config").open("a") as config:
        config.write(f"[user]\n    name = {NAME}\n    email = {EMAIL}\n")
        config.write("[core]\n    trustctime = false\n")  # `Observer` changes every ctime.
    return own
