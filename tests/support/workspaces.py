"""A task's workspaces without Temporal, driven as the activities drive them."""

import os
import stat
import threading
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from nightcrew.core.settings import SandboxSettings
from nightcrew.host.files import remove_tree
from nightcrew.host.home import Home
from nightcrew.workspace.cache import Workspaces
from nightcrew.workspace.git.changes import open_scratch_repo
from nightcrew.workspace.git.command import nul_split
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.packs import pack_between
from nightcrew.workspace.git.repository import Repository
from nightcrew.workspace.sandbox.sandbox import Sandbox
from nightcrew.workspace.setup.recipe import Recipe

PATIENCE = 200


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def program(path, script):
    write(path, f"#!/bin/sh\n{script}\n").chmod(0o755)
    return path


class TaskFiles:
    """`snapshot` and `packs` are all that the journal would hold."""

    def __init__(self, repo, setup=None, state=None, variables=None, **sandbox):
        self.home = Home(state or repo.path.parent / "state")
        self.home.path.mkdir(parents=True, exist_ok=True)
        repository = Repository(str(repo.path), os.environ)
        self.mirror = Mirror.fetch(self.home, repository, repository.resolve(None)[1])
        variables = os.environ | (variables or {})
        box = Sandbox(SandboxSettings(**sandbox), variables, self.home.path, self.mirror.objects)
        recipe = Recipe(self.mirror, box, setup, PATIENCE)
        root = self.home.folder("workspaces") / "run"
        self.workspaces = Workspaces(root, "job", recipe, threading.Event())
        self.snapshot, self.packs, self.left_out = None, [], []
        with self.open() as workspace:
            self.origin = self.snapshot = workspace.marker.index.origin
            base = workspace.git.tree_of(self.mirror.commit)
            if base != self.origin:
                self.packs.append(pack_between(workspace.git, base, self.origin))

    def open(self, name="coder", **options):
        return self.workspaces.open(name, self.snapshot, lambda: self.packs, **options)

    def use(self, tool):
        with self.open() as workspace:
            self.files, self.rebuilt = workspace.path / "files", workspace.rebuilt
            result = tool(workspace)
            self.snapshot, pack = workspace.snapshot()
            self.left_out = workspace.marker.index.left_out
        self.packs += [pack] if pack else []
        return result

    def attempt(self, command, limit=PATIENCE):
        return self.use(lambda workspace: workspace.bash(command, limit))

    def bash(self, command):
        finished = self.attempt(command)
        assert finished.end == 0, finished
        return finished.output.decode(errors="replace")

    def cut(self, command):
        """A command whose attempt dies before its snapshot."""
        with self.open() as workspace:
            assert workspace.bash(command, PATIENCE).end == 0

    def lose_workspaces(self):
        remove_tree(self.workspaces.root)

    def saved(self):
        """The snapshot's files, read from the packs alone."""
        with open_scratch_repo(self.mirror, self.packs) as scratch:
            return _contents(scratch.git, self.snapshot)

    def delivered(self):
        with open_scratch_repo(self.mirror, self.packs) as scratch:
            return _contents(scratch.git, scratch.deliverable(self.origin, self.snapshot))


def _contents(git, tree):
    found = {}
    for entry in nul_split(git("ls-tree", "-r", "-z", tree)):
        (mode, kind, id), name = entry.partition("\t")[0].split(), entry.partition("\t")[2]
        content = git("cat-file", "blob", id) if kind == "blob" else id
        tag = {"100755": "program", "120000": "link", "160000": "submodule"}.get(mode)
        found[name] = (tag, content) if tag else content
    return found


def on_disk(root):
    """The files as they lie, in the form of `TaskFiles.saved`, found without git."""
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(folder, name) for name in [*folders, *files]):
            name, mode = str(path.relative_to(root)), path.lstat().st_mode
            if stat.S_ISLNK(mode):
                found[name] = ("link", bytes(path.readlink()))
            elif stat.S_ISREG(mode):
                content = path.read_bytes()
                found[name] = ("program", content) if mode & stat.S_IXUSR else content
    return found


isolating_kinds = pytest.mark.parametrize(
    "kind", ["bubblewrap", pytest.param("srt", marks=pytest.mark.slow)]
)


class Sleepers:
    """`sleep` for a length of time that tells these processes from all others."""

    def __init__(self):
        self.length = f"600.{int.from_bytes(os.urandom(6))}"
        self.command = f"sleep {self.length}"

    def alive(self):
        processes = psutil.process_iter(["cmdline"])
        return [p for p in processes if p.info["cmdline"] == ["sleep", self.length]]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.alive():
            with suppress(psutil.Error):
                process.kill()
