"""nightcrew's own copy of a repository's history. Every workspace reads its objects."""

import os
import shutil
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from pathlib import Path

from nightcrew.core.state.events import Prepared
from nightcrew.core.values import BlobId, GitId, digest, hash_name
from nightcrew.host.files import locked
from nightcrew.host.home import Home
from nightcrew.workspace.git.command import Git, GitError, line_joined, nul_split, refs_in
from nightcrew.workspace.git.repository import Repository

_CONFIG = """\
[core]
    excludesFile = /dev/null
    attributesFile = /dev/null
    quotePath = false
[gc]
    auto = 0
"""
# On macOS git would otherwise overlook a rename that changes only case, and rewrite Unicode names.
_EXACT_NAMES = """\
[core]
    ignoreCase = false
    precomposeUnicode = false
"""
_FETCH = (
    *("--git-dir=.", "-c", "core.hooksPath=/dev/null", "fetch", "--quiet"),
    *("--no-auto-gc", "--no-recurse-submodules", "--update-shallow"),
)
_ONLY_NAMED = ("--no-tags", "--no-prune-tags")
"""The user's `fetch.pruneTags` would fetch every tag, and with it later commits."""
_TAGS_TIMEOUT = 60
_MADE_BY_INIT: dict[tuple[int, tuple[str, ...]], dict[Path, bytes | None]] = {}


@dataclass(frozen=True)
class Mirror:
    """It holds `commit`, whatever happens to the user's branches."""

    home: Home
    source: Repository = field(repr=False)
    commit: GitId
    trusted: GitId | None = None
    """If `commit` includes other tasks' work, the last commit before it that is the user's own."""

    @classmethod
    def fetch(
        cls,
        home: Home,
        repository: Repository,
        commit: GitId,
        cancel: threading.Event | None = None,
    ) -> "Mirror":
        mirror = cls(home, repository, commit)
        kept = f"refs/kept/{commit}"
        if not _note_use(mirror.path / kept):
            mirror.path.mkdir(exist_ok=True)
            with locked(mirror.path / "fetching", cancel) as lock:
                if not (mirror.path / kept).exists():
                    mirror._fetch(repository, kept, Git(mirror.path, holding=(lock,)))
        return mirror

    def _fetch(self, repository: Repository, kept: str, git: Git) -> None:
        repository.check_present()
        self._clear_git_locks()
        git("init", "--quiet", "--bare", "--template=", self.object_format)
        source = ("--", repository.location, f"{self.commit}:{kept}")
        try:
            repository.reaching(git)(*_FETCH, *source)
        except GitError:  # A partial clone lacks old files, and a sparse one some of today's too.
            repository.completing(git)(*_FETCH, *self._depth(repository), *source)

    def _clear_git_locks(self) -> None:
        """Their holders are dead, or `fetching` could not have been locked."""
        for stale in [*self.path.glob("*.lock"), *self.path.glob("refs/**/*.lock")]:
            stale.unlink()

    def update_tags(self, cancel: threading.Event | None = None) -> None:
        """Tag the commits that are here as the repository now does, if that can be reached.

        `fetch` brings tags only along with a new commit, and never moves or deletes one.
        """
        with suppress(GitError):
            self.source.check_present()
            listing = ("ls-remote", "--tags", "--", self.source.location)
            theirs = refs_in(os.fsdecode(self.source.git(*listing, timeout=_TAGS_TIMEOUT)))
            if not any(self._tag_changes(theirs)):
                return
            with locked(self.path / "fetching", cancel) as lock:
                git, (gone, new) = Git(self.path, holding=(lock,)), self._tag_changes(theirs)
                self._clear_git_locks()
                git("update-ref", "--stdin", input=line_joined(f"delete {tag}" for tag in gone))
                if new:
                    fetch = (*_FETCH, *_ONLY_NAMED, "--stdin", "--", self.source.location)
                    # By id, since a tag may have moved to a later commit since it was listed.
                    refspecs = line_joined(f"+{theirs[tag]}:{tag}" for tag in new)
                    self.source.reaching(git)(*fetch, input=refspecs, timeout=_TAGS_TIMEOUT)

    def _tag_changes(self, theirs: dict[str, GitId]) -> tuple[list[str], list[str]]:
        """The tags to delete, and those to fetch. None brings a commit that is not here."""
        ours = refs_in(
            self.git.line("for-each-ref", "--format=%(objectname)%09%(refname)", "refs/tags")
        )
        differing = (t for t, id in theirs.items() if ours.get(t) != id and not t.endswith("^{}"))
        commits = {tag: theirs.get(f"{tag}^{{}}", theirs[tag]) for tag in differing}
        find = ("rev-list", "--no-walk", "--ignore-missing", "--stdin")
        here = (
            {*self.git.line(*find, input=line_joined(commits.values())).split()} if commits else ()
        )
        new = {tag for tag, commit in commits.items() if commit in here}
        return [t for t, id in ours.items() if theirs.get(t) != id and t not in new], sorted(new)

    def _depth(self, repository: Repository) -> list[str]:
        """As little history as joins `commit` to what is here already."""
        shallow = self.path / "shallow"
        if not (repository.path and self.git("for-each-ref", "--count=1")):
            return ["--depth=1"]
        if not shallow.exists():
            return []
        since = (self.commit, "--not", *shallow.read_text().split())
        newer = repository.git.ask("rev-list", "--count", "--ignore-missing", *since)
        return [f"--depth={int(newer or 0) + 1}"]

    def extended(self, commit: GitId, pack: Callable[[], bytes]) -> "Mirror":
        """This mirror, at a later commit whose objects are in `pack`."""
        kept = f"refs/kept/{commit}"
        if not _note_use(self.path / kept):
            with locked(self.path / "fetching") as lock:
                git = Git(self.path, holding=(lock,))
                (self.path / f"{kept}.lock").unlink(missing_ok=True)
                git("unpack-objects", "-q", input=pack())
                git("update-ref", kept, commit)
        return replace(self, commit=commit, trusted=self.trusted or self.commit)

    @property
    def at_user_commit(self) -> "Mirror":
        """This mirror, at the last commit that holds no agent's work."""
        return replace(self, commit=self.trusted or self.commit, trusted=None)

    @cached_property
    def path(self) -> Path:
        return self.home.folder("mirrors") / digest(self.source.location, len(self.commit))

    @property
    def object_format(self) -> str:
        return f"--object-format={hash_name(self.commit)}"

    @property
    def objects(self) -> Path:
        return self.path / "objects"

    @property
    def git(self) -> Git:
        return Git(self.path)

    def new_git_dir(
        self, git_dir: Path, work_tree: Path, holding: tuple[int, ...] = (), branch: str = "master"
    ) -> Git:
        """A new git directory that can read the mirror's objects, and writes only its own."""
        _init(git_dir, f"--initial-branch={branch}", self.object_format)
        (git_dir / "info").mkdir()
        (git_dir / "objects/info/alternates").write_bytes(bytes(self.objects) + b"\n")
        if (self.path / "shallow").exists():
            shutil.copy(self.path / "shallow", git_dir)
        config = git_dir / "config"
        added = _CONFIG if git_dir.name == ".git" else _CONFIG + _EXACT_NAMES
        config.write_text(config.read_text().replace("bare = true", "bare = false") + added)
        return Git(work_tree, git_dir, holding=holding)

    def submodules(self) -> dict[str, GitId]:
        """The commit at which each submodule stands."""
        return dict(_submodules(self.path, self.commit))


def _note_use(ref: Path) -> bool:
    """False if it is not there. Its time keeps the commit from being trimmed."""
    with suppress(OSError):
        os.utime(ref)
    return ref.exists()


def _init(git_dir: Path, *options: str) -> None:
    """Most steps need one, and `git init` makes the same files each time on one file system."""
    git_dir.mkdir()
    if made := _MADE_BY_INIT.get(key := (git_dir.stat().st_dev, options)):
        for name, content in made.items():
            if content is None:
                (git_dir / name).mkdir()
            else:
                (git_dir / name).write_bytes(content)
        return
    Git(git_dir)("init", "--quiet", "--bare", "--template=", *options)
    _MADE_BY_INIT[key] = {
        path.relative_to(git_dir): None if path.is_dir() else path.read_bytes()
        for path in sorted(git_dir.rglob("*"))
    }


@lru_cache(maxsize=64)
def _submodules(mirror: Path, commit: GitId) -> dict[str, GitId]:
    entries = nul_split(Git(mirror)("ls-tree", "-r", "-d", "-z", commit))
    links = (entry.partition("\t") for entry in entries if entry.startswith("160000"))
    return {path: about.split()[2] for about, _, path in links}


def mirror_of(
    home: Home,
    repository: Repository,
    start: Prepared,
    blob: Callable[[BlobId], bytes],
    cancel: threading.Event | None = None,
) -> Mirror:
    """The mirror at the commit from which a task starts."""
    mirror = Mirror.fetch(home, repository, start.user_commit, cancel)
    if start.footing and (pack := start.footing.pack):
        return mirror.extended(start.commit, lambda: blob(pack))
    return mirror
