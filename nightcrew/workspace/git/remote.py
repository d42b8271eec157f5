"""The git remote to which a pull request's branch is pushed."""

import re
from dataclasses import dataclass

from nightcrew.core.errors import BadInput
from nightcrew.core.text import decode_output, suggest
from nightcrew.core.values import GitId
from nightcrew.workspace.git.command import Git, GitError, branches_in, push_with
from nightcrew.workspace.git.repository import Repository

_TIMEOUT = 5 * 60


@dataclass(frozen=True)
class Remote:
    git: Git
    name: str
    """A remote of the repository that `git` is in, or a URL."""

    @classmethod
    def of(cls, repository: Repository, name: str, scratch: Git | None = None) -> "Remote":
        """A local repository uses its own config, so its keys, rewrites and hooks all apply.

        One that is a URL is its own remote, and needs `scratch` for all but listing.
        """
        if repository.path:
            return cls(repository.git, name)
        return cls(repository.reaching(scratch) if scratch else repository.git, repository.location)

    def addresses(self) -> list[str]:
        """As written, and as `insteadOf` rewrites that. They may hold a password."""
        written = self.git.ask("config", "--get", f"remote.{self.name}.url")
        if written is None:
            hint = suggest(self.name, self.git.line("remote").split())
            raise BadInput(f"`forge.remote`: {self.git.cwd} has no remote `{self.name}`. {hint}")
        return [written, self._run("ls-remote", "--get-url", "--", self.name).strip()]

    def branches(self, pattern: str) -> dict[str, GitId]:
        return branches_in(self._run("ls-remote", "--", self.name, f"refs/heads/{pattern}"))

    def tip(self, branch: str) -> GitId | None:
        return self.branches(branch).get(branch)

    def fetch(self, commit: GitId) -> None:
        """Only objects arrive. No ref of the user's moves."""
        quietly = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--no-prune")
        self._run("fetch", *quietly, "--no-recurse-submodules", "--", self.name, commit)

    def holds(self, tip: GitId, commit: GitId) -> bool:
        """Whether `commit` is in the history of `tip`, which is fetched if necessary."""
        if tip == commit:
            return True
        self.fetch(tip)
        return self.git.holds(tip, commit)

    def has(self, commit: GitId) -> bool:
        """Whether the local repository has it, so that it can be pushed."""
        return self.git.ask("cat-file", "-e", commit) is not None

    def push(self, commit: GitId, branch: str) -> None:
        """Never by force."""
        push_with(self._run, "--", self.name, f"{commit}:refs/heads/{branch}")

    def _run(self, *args: str) -> str:
        done = self.git.attempt(*args, timeout=_TIMEOUT)
        if done.returncode:  # A hook may give its reason on either stream.
            said = decode_output(done.stdout + done.stderr).strip()
            raise GitError(re.sub(r"://[^/\s]+@", "://", said))
        return done.stdout.decode(errors="replace")
