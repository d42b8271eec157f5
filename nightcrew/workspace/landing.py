"""Moving the base branch forward without harming a checkout that has it out."""

import os
import re
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote

from nightcrew.core.errors import BadInput
from nightcrew.core.values import GitId
from nightcrew.workspace.git import Git, GitError, nul_split
from nightcrew.workspace.repository import Repository

_OLDEST_GIT = (2, 39)
_CHECKOUT_IS_READY = "--receive-pack=git -c receive.denyCurrentBranch=ignore receive-pack"
_BUSY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")


class InTheWay(GitError):
    """A person's unfinished work in a checkout stands in the way of a merge."""


def check_can_merge(repository: Repository, base: str) -> None:
    version = repository.git.line("version")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_GIT:
        raise BadInput(f'`deliver = "merge"` needs git 2.39 or newer, and this is {version}.')
    if repository.tip(base) is None:
        raise BadInput(f'`deliver = "merge"` needs `base` to be a branch, and `{base}` is not one.')


def land(repository: Repository, source: Git, old: GitId, new: GitId, base: str) -> None:
    """Fast-forward `base` from `old` to `new`. The repository's hooks may refuse.

    A checkout gets the files first, as `git merge` would give them, keeping its own uncommitted
    work. A crash between the two leaves the approved change staged there, and a second try
    finishes it. The other order would leave the checkout looking like a revert.
    """
    checkout = _checkout_of(repository, base)
    if checkout is None:
        repository.push(source, new, base)
        return
    fetch = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc")
    checkout(*fetch, "--no-recurse-submodules", "--", str(source.git_dir), new)
    try:
        _check_nothing_untracked_is_lost(checkout, old, new)
        _switch_files(checkout, old, new)
    except GitError as error:
        if "index.lock" in str(error):
            raise
        raise InTheWay(
            f"Uncommitted work in {checkout.cwd} is in the way, and was left alone. "
            f"Commit or stash it. {error}"
        ) from None
    try:
        repository.push(source, new, base, _CHECKOUT_IS_READY)
    except GitError:
        # Not back to `old`: the branch may have moved meanwhile, and may even hold the change.
        with suppress(GitError):
            _switch_files(checkout, new, "HEAD")
        raise


def _switch_files(checkout: Git, old: GitId, new: GitId) -> None:
    checkout.attempt("update-index", "-q", "--refresh")
    checkout("read-tree", "-m", "-u", "--no-recurse-submodules", old, new)


def _checkout_of(repository: Repository, base: str) -> Git | None:
    location = str(repository.path or unquote(repository.location.removeprefix("file://")))
    if not location.startswith("/"):
        return None
    git, ref, found = replace(repository.git, cwd=Path(location)), f"refs/heads/{base}", None
    for line in nul_split(git("worktree", "list", "--porcelain", "-z")):
        if line.startswith("worktree "):
            checkout = replace(git, cwd=Path(line.removeprefix("worktree ")))
        elif line in (f"branch {ref}", "detached") and checkout.cwd.is_dir():
            own = Path(checkout.line("rev-parse", "--absolute-git-dir"))
            rebasing = any(f.read_text().strip() == ref for f in own.glob("rebase-*/head-name"))
            merging = line != "detached" and any((own / name).exists() for name in _BUSY)
            if rebasing or merging:
                raise InTheWay(f"A rebase or merge of {base} is under way in {checkout.cwd}.")
            if line != "detached":
                found = checkout
    return found


def _check_nothing_untracked_is_lost(checkout: Git, old: GitId, new: GitId) -> None:
    """Git refuses to overwrite an untracked file, unless it is ignored, as `.env` would be."""
    tracked = set(nul_split(checkout("ls-files", "-z")))
    for added in map(Path, checkout.changed(old, new, "A")):
        for path in _displaced_by(checkout.cwd, added):
            if str(path) not in tracked:
                raise GitError(f"The change would overwrite {path}.")


def _displaced_by(root: Path, added: Path) -> list[Path]:
    """The files and links that must go for there to be a file at `added`."""
    for path in (*reversed(added.parents[:-1]), added):
        if not _is_folder(root / path):
            return [path] if os.path.lexists(root / path) else []
    return [path.relative_to(root) for path in (root / added).rglob("*") if not _is_folder(path)]


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
