"""The user's repository. Nightcrew reads its commits and moves branches forward, nothing more."""

import re
import time
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from nightcrew.core.errors import BadInput, Unavailable
from nightcrew.core.text import suggest
from nightcrew.core.values import GitId
from nightcrew.workspace.git.command import Git, GitError, branches_in, push_with, user_environment

_STALE_LOCK = 2.0
# Commits are fetched by id, into bare repositories that no background job may outlive.
_CONFIG = ("protocol.version=2", "safe.bareRepository=all", "maintenance.auto=false")
# Git's guards against untrusted repositories do not apply to the user's own.
_LOCAL_CONFIG = ("protocol.file.allow=always", "fetch.fsckObjects=false")


class RepositoryMissing(GitError, Unavailable):
    def __init__(self, path: Path) -> None:
        super().__init__(
            f"The repository is no longer at {path}. Put it, or a link to it, back there. Or name "
            "its new place: `retry` and `resume` take `--reload-config --config FILE`, where "
            "FILE's `repo` is that place."
        )


def is_url(location: str) -> bool:
    return re.match(r"[a-z][a-z0-9+.-]*://|[\w.-]+(@[\w.-]+)?:", location) is not None


@dataclass(frozen=True)
class Repository:
    location: str
    variables: Mapping[str, str]

    @classmethod
    def around(cls, location: str, variables: Mapping[str, str]) -> "Repository":
        """The whole repository, given any folder in it."""
        return cls(cls(location, variables).root(), variables)

    @property
    def path(self) -> Path | None:
        return None if is_url(self.location) else Path(self.location)

    def reaching(self, git: Git) -> Git:
        """`git`, with the user's credentials and config."""
        config = (*_CONFIG, *(_LOCAL_CONFIG if self.path else ()))
        return replace(git, env=user_environment(self.variables), config=config)

    def completing(self, git: Git) -> Git:
        """The same, and a partial clone downloads what it is asked for and lacks."""
        git = self.reaching(git)
        return replace(git, env={"GIT_NO_LAZY_FETCH": "0", **git.env})

    @property
    def git(self) -> Git:
        if self.path and not self.path.is_dir():
            raise RepositoryMissing(self.path)
        return self.reaching(Git(self.path or Path("/")))

    def check_present(self) -> None:
        """Raises if `location`, which was the top of a repository, no longer is."""
        if self.path and not any((self.path / name).exists() for name in (".git", "HEAD")):
            raise RepositoryMissing(self.path)

    def root(self) -> str:
        if self.path is None:
            return self.location
        if not self.path.is_dir():
            raise BadInput(f"`repo`: {self.path} is not a folder.")
        try:
            return self.git.line("rev-parse", "--show-toplevel")
        except GitError as error:
            if self.git.ask("rev-parse", "--is-bare-repository") == "true":
                return self.git.line("rev-parse", "--absolute-git-dir")
            raise BadInput(f"`repo`: {self.path} is not a git repository ({error}).") from None

    def folder_in(self, commit: GitId, location: str) -> str:
        """Where a folder of the checkout is in `commit`. Empty for the top, or an untracked one."""
        folder = Path(location).resolve()
        if self.path is None or self.path not in folder.parents:
            return ""
        name = str(folder.relative_to(self.path))
        return name if self.git.ask("cat-file", "-t", f"{commit}:{name}") == "tree" else ""

    def resolve(self, base: str | None) -> tuple[str, GitId]:
        """The name of the base, and the commit at which it stands."""
        if self.path is None:
            return self._resolve_remote(base)
        name = base or self.git.ask("symbolic-ref", "--short", "-q", "HEAD") or "HEAD"
        for revision in (f"refs/heads/{name}", name):
            verify = ("rev-parse", "--verify", "-q", "--end-of-options", f"{revision}^{{commit}}")
            if commit := self.git.ask(*verify):
                return name, commit
        branches = self.git.line("for-each-ref", "--format=%(refname:short)", "refs/heads").split()
        if base is None or not branches:
            raise BadInput(f"`repo`: {self.path} has no commit yet on {name}. Commit something.")
        raise self._unknown(base, branches)

    def _resolve_remote(self, base: str | None) -> tuple[str, GitId]:
        try:
            listing = self.git("ls-remote", "--symref", "--", self.location, timeout=60).decode()
        except GitError as error:
            raise BadInput(f"`repo`: cannot reach {self.location}: {error}") from None
        refs = {ref: id for id, ref in re.findall(r"(?m)^([0-9a-f]+)\t(.+)$", listing)}
        if not refs:
            raise BadInput(f"`repo`: {self.location} has no commit yet.")
        head = re.search(r"(?m)^ref: refs/heads/(.+)\tHEAD$", listing)
        name = base or (head[1] if head else "HEAD")
        for ref in (f"refs/heads/{name}", f"refs/tags/{name}^{{}}", f"refs/tags/{name}", name):
            if ref in refs:
                return name, refs[ref]
        if re.fullmatch(r"[0-9a-f]{40}|[0-9a-f]{64}", name):
            return name, name
        raise self._unknown(name, [r[11:] for r in refs if r.startswith("refs/heads/")])

    def _unknown(self, base: str, branches: list[str]) -> BadInput:
        hint = suggest(base, branches)
        return BadInput(f"`base`: {self.location} has no branch or commit `{base}`. {hint}")

    def has_uncommitted_work(self) -> bool:
        status = ("--no-optional-locks", "status", "--porcelain", "--untracked-files=no")
        return self.path is not None and bool(self.git.ask(*status))

    def branches(self, *patterns: str) -> dict[str, GitId]:
        refs = [f"refs/heads/{pattern}" for pattern in patterns]
        return branches_in(self.git.line("ls-remote", "--", self.location, *refs))

    def fetch(self, into: Git, commit: GitId) -> GitId | None:
        """`commit`, if the repository still has it."""
        self.check_present()
        fetch = ("fetch", "--quiet", "--no-tags", "--no-recurse-submodules")
        fetched = self.completing(into).ask(*fetch, "--", self.location, commit)
        return None if fetched is None else commit

    def tip(self, branch: str) -> GitId | None:
        if self.path is None:
            return self.branches(branch).get(branch)
        self.check_present()
        here_only = {**self.git.env, "GIT_CEILING_DIRECTORIES": str(self.path.parent)}
        git = replace(self.git, env=here_only)
        try:  # A listing would read every branch, and one night may add hundreds.
            return git.line("show-ref", "--verify", "--hash", f"refs/heads/{branch}")
        except GitError as error:
            if "not a valid ref" in str(error):
                return None
            raise

    def push(self, source: Git, commit: GitId, branch: str, *options: str) -> None:
        """Move `branch` forward to `commit`, never by force. The repository's hooks run."""
        self.check_present()
        self._clear_stale_lock(branch)
        git = partial(self.reaching(source), "-c", "core.hooksPath=/dev/null")
        push_with(git, *options, "--", self.location, f"{commit}:refs/heads/{branch}")

    def _clear_stale_lock(self, branch: str) -> None:
        if self.path is None or not branch.startswith("nightcrew/"):
            return
        lock = self.path / self.git.line("rev-parse", "--git-path", f"refs/heads/{branch}.lock")
        deadline = time.monotonic() + _STALE_LOCK
        while lock.exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        lock.unlink(missing_ok=True)
