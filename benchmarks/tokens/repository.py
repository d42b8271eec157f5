"""The repositories in `repositories/`: making one, and checking what an agent made of it."""

import subprocess
import tomllib
from pathlib import Path
from string import Template

from benchmarks.bench import environment
from benchmarks.model import Stalled
from benchmarks.tokens.actions import apply
from benchmarks.tokens.tasks import Task
from benchmarks.workload import commit_all
from nightcrew.core.values import Value
from nightcrew.workspace.git.command import Git, nul_split

TEST = "python3 -m unittest"


class Repository(Value):
    name: str
    files: dict[str, str]
    tasks: list[Task]

    def make(self, path: Path) -> Path:
        for name, text in self.files.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_text(text)
        return commit_all(path)

    def check(self, task: Task, checkout: Path, whose: str) -> None:
        """The checkout must hold the task's edits and no others, and pass its tests."""
        wanted = dict(self.files)
        for reply in task.replies:
            for action in reply.do:
                apply(action, wanted)
        names = nul_split(Git(checkout)("ls-files", "-z", "-co", "--exclude-standard"))
        found = {name: (checkout / name).read_text() for name in names}
        if wrong := found.items() ^ wanted.items():
            raise Stalled(f"{whose} did not make the edits of `{task.id}` in {min(wrong)[0]}")
        tests = subprocess.run(
            TEST.split(), cwd=checkout, env=environment(), capture_output=True, text=True
        )
        if tests.returncode:
            raise Stalled(f"{whose} left `{task.id}` with failing tests: {tests.stderr[-1000:]}")


def load_repositories() -> list[Repository]:
    return [_load(folder) for folder in sorted(Path(__file__).parent.glob("repositories/*/"))]


def _load(folder: Path) -> Repository:
    """A family is a set of files that is written once for each of its rows."""
    written = tomllib.loads((folder / "files.toml").read_text())
    generated = {
        Template(name).substitute(row): Template(text).substitute(row)
        for family in written["families"]
        for row in family["rows"]
        for name, text in family["files"].items()
    }
    tasks = tomllib.loads((folder / "tasks.toml").read_text())["tasks"]
    return Repository(name=folder.name, files=written["files"] | generated, tasks=tasks)
