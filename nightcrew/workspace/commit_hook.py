"""The user's `commit-msg` hook, run in the sandbox on a copy of their own commit.

That copy holds nothing that an agent wrote, so neither the hook nor its configuration can be an
agent's. The hook therefore sees the message, and no staged change.
"""

import os
import shlex
import shutil
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from nightcrew.core.errors import BadInput
from nightcrew.core.house_rules.output import lack_in
from nightcrew.core.text import decode_output, one_line
from nightcrew.workspace.git.command import nul_split
from nightcrew.workspace.git.repository import Repository
from nightcrew.workspace.workspace import Workspace

_MESSAGE = ".git/COMMIT_EDITMSG"
_MOST_FILES, _LARGEST_FILE, _LONGEST_MESSAGE = 200, 50 * 2**20, 100_000


@dataclass(frozen=True)
class HookRun:
    message: str | None
    """As the hook left it. None unless it accepted it."""
    output: str = ""
    trouble: str = ""
    """Why it could not judge the message."""


@dataclass(frozen=True)
class CommitHook:
    repository: Repository
    top: Path
    path: Path

    @classmethod
    def find(cls, repository: Repository) -> "CommitHook | None":
        """The one that `git commit` would run in the user's checkout."""
        if repository.path is None or not repository.path.is_dir():
            return None
        top, named = (
            repository.path.resolve(),
            repository.git.ask("rev-parse", "--git-path", "hooks"),
        )
        path = (top / (named or os.devnull)).resolve() / "commit-msg"
        return cls(repository, top, path) if path.is_file() and os.access(path, os.X_OK) else None

    def install(self, workspace: Workspace) -> None:
        """Copy its folder. A file that git tracks is taken from the workspace's commit instead,
        since the user may have an agent's branch checked out."""
        files, folder = workspace.path / "files", self.path.parent
        others = (path for path in folder.rglob("*") if path.suffix != ".sample")
        sources = {p: p.resolve() for p in [self.path, *islice(others, _MOST_FILES)] if p.is_file()}
        inside = [name for real in sources.values() if (name := self._in_checkout(real))]
        listing = ("--literal-pathspecs", "ls-files", "-z", "--", *inside)
        tracked = nul_split(self.repository.git(*listing)) if inside else []
        for source, real in sources.items():
            target, name = (
                files / self._folder / source.relative_to(folder),
                self._in_checkout(real),
            )
            is_own = name in tracked and target == files / str(name)
            if is_own or not target.parent.resolve().is_relative_to(files.resolve()):
                continue
            target.parent.mkdir(parents=True, exist_ok=True)
            target.unlink(missing_ok=True)
            if name in tracked:
                target.symlink_to(os.path.relpath(files / str(name), target.parent))
            elif real.stat().st_size <= _LARGEST_FILE and os.access(real, os.R_OK):
                shutil.copy(real, target)

    def run(self, workspace: Workspace, message: str, limit: float) -> HookRun:
        """As git would: from the top, with the name of a file that holds the message."""
        workspace.write(_MESSAGE, message.encode())
        hook = shlex.quote(f"./{self._folder}/commit-msg")
        finished = workspace.bash(
            f"GIT_INDEX_FILE=.git/index GIT_EDITOR=: {hook} {_MESSAGE}", limit
        )
        output = decode_output(finished.output).strip()
        if finished.end == 0:
            try:
                left = decode_output(workspace.read(_MESSAGE, _LONGEST_MESSAGE))
            except BadInput:
                left = ""
            return HookRun(left) if left.strip() else HookRun(None, "It left the message empty.")
        lack = lack_in(output, message)
        if lack or finished.end in (126, 127) or not isinstance(finished.end, int):
            said = one_line(lack or output.rpartition("\n")[2], 300)
            return HookRun(None, output, f"In the sandbox it {finished.ending}. {said}".strip())
        return HookRun(None, output or f"It {finished.ending}, and printed nothing.")

    @property
    def _folder(self) -> str:
        """Where it lies in a workspace. Husky's finds the project's scripts from there."""
        return self._in_checkout(self.path.parent) or ".git/hooks"

    def _in_checkout(self, path: Path) -> str | None:
        if not path.is_relative_to(self.top) or path.is_relative_to(self.top / ".git"):
            return None
        return str(path.relative_to(self.top))
