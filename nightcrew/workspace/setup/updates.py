"""Keeping what `setup` made up to date with the agents' changes.

When a manifest changes, `setup` runs again. It then runs an agent's code, so it gets no more than
an agent does: no host network, no secret, and only a copy of the download cache.
"""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from nightcrew.core.manifests import is_manifest, requirements
from nightcrew.core.values import GitId, digest
from nightcrew.host.files import remove_tree
from nightcrew.workspace.git.changes import open_scratch_repo
from nightcrew.workspace.git.command import Git, GitError, nul_joined
from nightcrew.workspace.git.packs import pack_between, unpack
from nightcrew.workspace.sandbox.processes import Finished
from nightcrew.workspace.setup.building import copy_trees
from nightcrew.workspace.setup.recipe import Recipe, SetupFailed
from nightcrew.workspace.setup.scrubbing import scrub
from nightcrew.workspace.workspace import Workspace

_NO_NETWORK = (
    b"\n[sandbox: After a change to a manifest, `setup` reaches only the hosts in "
    b"sandbox.allow_hosts, which lists none.]"
)


def catch_up(workspace: Workspace, recipe: Recipe, delivers: bool) -> bool:
    """Install what its snapshot asks for. False if that needs a new workspace.

    In a workspace that is delivered, a lock file that `setup` updates is kept, and nothing else
    that it writes. In the others the files stay as submitted, so that what passes is what ships.
    """
    marker, git, setup = workspace.marker, workspace.git, recipe.setup
    origin, snapshot = marker.index.origin, marker.index.tree
    if not setup or marker.examined == snapshot:
        return True
    wanted = _new_requirements(git, origin, snapshot, setup)
    if marker.demands and not wanted:
        return False
    if wanted != marker.demands:
        marker.demands = "unfinished"
        finished = _set_up_again(workspace, recipe, lambda p: delivers and is_manifest(p, setup))
        workspace.set_up_again = True
        workspace.failed_setup = finished if finished.end != 0 else None
        marker.demands = (
            _new_requirements(git, origin, marker.index.tree, setup) if delivers else wanted
        )
        marker.clean = marker.index.tree == snapshot
        workspace.unsaved_since = None if marker.clean else snapshot
    marker.examined = marker.index.tree
    marker.write(workspace.path)
    return True


def advance(workspace: Workspace, recipe: Recipe) -> Workspace:
    """Move a new workspace from the user's commit to one with earlier tasks' work on top."""
    mirror, marker, git = recipe.mirror, workspace.marker, workspace.git
    marker.recipe = ""
    marker.write(workspace.path)
    base, old = mirror.at_user_commit, marker.index.origin
    with open_scratch_repo(base, [pack_between(git, git.tree_of(base.commit), old)]) as scratch:
        new = scratch.as_snapshot(old, scratch.git.tree_of(mirror.commit))
        unpack(git, [pack_between(scratch.git, old, new)], like=new)
    marker.base, marker.index.origin = mirror.commit, new
    if not workspace.restore(new):
        raise GitError(f"commit {mirror.commit} cannot be checked out on this file system")
    workspace.bash(f"git reset --quiet {mirror.commit}", recipe.setup_limit)
    if _new_requirements(git, old, new, recipe.setup):
        finished = _set_up_again(workspace, recipe, lambda path: False)
        if finished.end != 0:
            raise SetupFailed(finished)
    marker.recipe, marker.clean = recipe.name, True
    marker.write(workspace.path)
    return workspace


def _new_requirements(git: Git, old: GitId, new: GitId, setup: str | None) -> str:
    """A digest of what the manifests of `new` ask beyond those of `old`. Empty if nothing."""
    if not setup or old == new:
        return ""

    def asked(tree: GitId, path: str) -> object:
        return requirements(path, git.attempt("cat-file", "blob", f"{tree}:{path}").stdout)

    paths = [path for path in git.changed(old, new) if is_manifest(path, setup)]
    changes = [(path, now) for path in paths if (now := asked(new, path)) != asked(old, path)]
    return digest(ascii(changes)) if changes else ""


def _set_up_again(workspace: Workspace, recipe: Recipe, keep: Callable[[str], bool]) -> Finished:
    """Of what it writes, only the paths for which `keep` holds get into the snapshot."""
    before, git = workspace.marker.index.tree, workspace.git
    with workspace.snapshots.artefacts.setting_up_again(spare=keep):
        finished = set_up_offline(workspace, recipe)
        workspace.snapshots.repair()
    after = workspace.take()
    if undone := [path for path in git.changed(before, after, "DMT") if not keep(path)]:
        only = ("--pathspec-from-file=-", "--pathspec-file-nul")
        git("restore", f"--source={before}", "-SW", *only, input=nul_joined(undone))
        workspace.take(rescan=True)
    return finished


def set_up_offline(workspace: Workspace, recipe: Recipe) -> Finished:
    packages = workspace.path / "cache/packages"
    if recipe.sandbox.settings.isolated:
        _borrow_downloads(workspace, recipe, packages)
    finished = workspace.bash(str(recipe.setup), recipe.setup_limit, "setup again")
    if recipe.sandbox.settings.isolated:
        remove_tree(packages)
        packages.mkdir(exist_ok=True)
        if finished.end != 0 and not recipe.sandbox.settings.allow_hosts:
            finished = replace(finished, output=finished.output + _NO_NETWORK)
    return finished


def _borrow_downloads(workspace: Workspace, recipe: Recipe, packages: Path) -> None:
    """A copy to install from, so that what is already there needs no network and no secret."""
    shared, own = recipe.sandbox.downloads.path, packages.parent
    parts = [packages.name, *([] if (own / "modules").exists() else ["modules"])]
    staging = own / "borrowing"  # So that a copy that is cut short is never taken for the whole.
    remove_tree(staging)
    staging.mkdir()
    copy_trees([shared / part for part in parts], staging, workspace.git.holding)
    scrub([staging], recipe.withheld())
    remove_tree(packages)
    for part in parts:
        (staging / part).rename(own / part)
