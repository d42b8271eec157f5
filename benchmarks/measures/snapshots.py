"""A snapshot of a large repository, after an edit to one file."""

import os
import threading
import time
from pathlib import Path
from statistics import median

from benchmarks.bench import Bench, Findings, ratio
from benchmarks.workload import make_repository
from nightcrew.core.settings import SandboxSettings
from nightcrew.host.home import Home
from nightcrew.workspace.cache import Workspaces
from nightcrew.workspace.git.command import Git
from nightcrew.workspace.git.mirror import Mirror
from nightcrew.workspace.git.repository import Repository
from nightcrew.workspace.sandbox.sandbox import Sandbox
from nightcrew.workspace.setup.recipe import Recipe

_FILES, _REPEATS = 50_000, 15


def snapshot(bench: Bench) -> Findings:
    ours, theirs, tree = [], [], None
    with bench.scratch() as folder:
        repo = _large_repository(folder / "repo")
        workspaces = _workspaces(folder, repo)
        for n in range(_REPEATS):
            with workspaces.open("coder", tree, list) as workspace:
                workspace.bash(f"echo more >> {_name(n)}", 60)
                began = time.perf_counter()
                tree, pack = workspace.snapshot()
                ours.append(1000 * (time.perf_counter() - began))
                assert pack
            (repo / _name(n)).write_text("more\n")
            began = time.perf_counter()
            Git(repo)("status")
            theirs.append(1000 * (time.perf_counter() - began))
    measure = f"A snapshot of {_FILES:,} files, and its pack, against `git status`"
    return Findings(figures=[ratio(measure, median(ours), median(theirs), "ms", 2)])


def _name(n: int) -> str:
    return f"package{n % 50}/part{n // 50 % 20}/module{n}.py"


def _large_repository(path: Path) -> Path:
    for n in range(_FILES):
        (file := path / _name(n)).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"VALUE = {n}\n")
    return make_repository(path)


def _workspaces(folder: Path, repo: Path) -> Workspaces:
    (home := Home(folder / "home")).path.mkdir()
    repository = Repository(str(repo), os.environ)
    mirror = Mirror.fetch(home, repository, repository.resolve(None)[1])
    sandbox = Sandbox(SandboxSettings(), os.environ, home.path, mirror.objects)
    recipe = Recipe(mirror, sandbox, None, 600)
    return Workspaces(home.folder("workspaces") / "run", "task", recipe, threading.Event())
