"""Fast-forwarding the base branch, and updating its checkouts without losing anyone's work."""

import os
import re
import tempfile
from dataclasses import replace
from pathlib import Path
from urllib.parse import unquote
from uuid import uuid4

from nightcrew.core.errors import BadInput
from nightcrew.core.names import folded
from nightcrew.core.text import listed
from nightcrew.core.values import GitId
from nightcrew.host.files import SCRATCH
from nightcrew.workspace.files import Files
from nightcrew.workspace.git.command import Git, GitError, nul_joined, nul_split
from nightcrew.workspace.git.repository import Repository

_OLDEST_GIT = (2, 39)
_CHECKOUT_FOLLOWS = "--receive-pack=git -c receive.denyCurrentBranch=ignore receive-pack"
_UPDATE_PENDING = "nightcrew-landing-"
"""The prefix of a file which records that the checkouts have not been updated after a merge."""
_BUSY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "rebase-apply", "sequencer")


class InTheWay(GitError):
    """A person's unfinished work in a checkout stands in the way of a merge."""


def check_can_merge(repository: Repository, base: str) -> None:
    version = repository.git.line("version")
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < _OLDEST_GIT:
        raise BadInput(f'`deliver = "merge"` needs git 2.39 or newer, and this is {version}.')
    if repository.tip(base) is None:
        raise BadInput(f'`deliver = "merge"` needs `base` to be a branch, and `{base}` is not one.')


def land(repository: Repository, source: Git, old: GitId, new: GitId, base: str) -> None:
    """Fast-forward `base` from `old` to `new`, if its checkouts could follow. Hooks may refuse.

    No file is touched, so there is never anything to roll back. `update_checkouts` comes next.
    """
    checkouts = checkouts_of(repository, base)
    for checkout in checkouts:
        fetch = ("fetch", "--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc")
        checkout(*fetch, "--no-recurse-submodules", "--", str(source.git_dir), new)
        try:
            if own := _own_work(checkout, old, new):
                raise GitError(f"The change would overwrite {listed(sorted(set(own.values())))}.")
            _switch_files(checkout, old, new, set(), "--dry-run")
        except GitError as error:
            if "index.lock" in str(error):
                raise
            raise InTheWay(
                f"Uncommitted work in {checkout.cwd} is in the way, and was left alone. "
                f"Commit or stash it. {error}"
            ) from None
    if not checkouts:
        repository.push(source, new, base)
        return
    # Each attempt leaves its own note, so that one that fails cannot take away another's.
    note = _notes_folder(checkouts[0]) / f"{_UPDATE_PENDING}{new}-{uuid4().hex}"
    note.touch()
    try:
        repository.push(source, new, base, _CHECKOUT_FOLLOWS)
    except GitError:
        if not checkouts[0].holds(f"refs/heads/{base}", new):
            note.unlink(missing_ok=True)
        raise


def update_checkouts(repository: Repository, old: GitId, landed: GitId, base: str) -> list[str]:
    """Update each checkout of `base` with the commits since `old`. It is safe to repeat.

    Edits made since `land` checked are kept. So is a commit made before the update, although it
    undoes the merged change. Returns the files that lack the change for either reason.
    """
    left, git = [], _local(repository)
    notes = list(_notes_folder(git).glob(f"{_UPDATE_PENDING}{landed}-*")) if git else []
    # With no note, a person did the merge, and their checkout is left alone.
    for checkout in checkouts_of(repository, base) if notes else ():
        new = checkout.line("rev-parse", "HEAD")
        own = set(_own_work(checkout, old, new))
        _switch_files(checkout, old, new, own)
        # Or the next commit would undo the change to them, though nobody had staged that.
        _stage(checkout, old, new, own - _staged(checkout, old))
        checkout.attempt("update-index", "-q", "--refresh")
        differing = nul_split(checkout("diff-index", "-z", "--name-only", new, "--"))
        undone = set(checkout.changed(old, landed)).difference(checkout.changed(old, new))
        left += [str(checkout.cwd / path) for path in sorted(own.intersection(differing) | undone)]
    for note in notes:
        note.unlink(missing_ok=True)
    return left


def _local(repository: Repository) -> Git | None:
    location = str(repository.path or unquote(repository.location.removeprefix("file://")))
    return replace(repository.git, cwd=Path(location)) if location.startswith("/") else None


def _notes_folder(git: Git) -> Path:
    return Path(git.line("rev-parse", "--path-format=absolute", "--git-common-dir"))


def checkouts_of(repository: Repository, base: str) -> list[Git]:
    if not (git := _local(repository)):
        return []
    ref, found = f"refs/heads/{base}", []
    for line in nul_split(git("worktree", "list", "--porcelain", "-z")):
        if line.startswith("worktree "):
            checkout = replace(git, cwd=Path(line.removeprefix("worktree ")))
        elif line in (f"branch {ref}", "detached") and checkout.cwd.is_dir():
            if line == "detached" and not checkout.ask("rev-parse", "--git-dir"):
                continue  # It has lost its link to the repository.
            own = Path(checkout.line("rev-parse", "--absolute-git-dir"))
            rebasing = any(f.read_text().strip() == ref for f in own.glob("rebase-*/head-name"))
            busy = line != "detached" and any((own / name).exists() for name in _BUSY)
            if rebasing or busy:
                raise InTheWay(
                    f"A rebase, merge, cherry-pick, revert or `git am` of {base} is under way in "
                    f"{checkout.cwd}. Finish or abort it."
                )
            if line != "detached":
                found.append(checkout)
    return found


def _own_work(checkout: Git, old: GitId, new: GitId) -> dict[str, str]:
    """For each path of the change, anything uncommitted that writing it would overwrite."""
    checkout.attempt("update-index", "-q", "--refresh")
    edited = nul_split(checkout("diff-files", "-z", "--name-only", "--diff-filter=MT"))
    # Git refuses to overwrite an untracked file, unless it is ignored, as `.env` would be.
    tracked = set(map(Path, nul_split(checkout("ls-files", "-z"))))
    own = {path: path for path in (*_staged(checkout, old), *edited)}
    # Where letter case is ignored, a file that is to be renamed is found under its new name too.
    removed = {folded(path) for path in checkout.changed(old, new, "D") if path not in own}
    renamed = (path for path in checkout.changed(old, new, "A") if folded(path) in removed)
    tracked.update(map(Path, Files(checkout.cwd).misspelled(renamed)))
    own |= {
        added: str(path)
        for added in checkout.changed(old, new, "A")
        for path in _displaced_by(checkout.cwd, Path(added))
        if path not in tracked
    }
    due = _staged(checkout, new).intersection(checkout.changed(old, new))
    return {path: own[path] for path in due.intersection(own)}


def _staged(checkout: Git, commit: GitId) -> set[str]:
    """Where the index differs from `commit`."""
    return set(nul_split(checkout("diff-index", "--cached", "-z", "--name-only", commit, "--")))


def _switch_files(checkout: Git, old: GitId, new: GitId, own: set[str], *options: str) -> None:
    """As `git merge` would, but for `own` and for what the index already holds as `new` does."""
    if spared := own | (set(checkout.changed(old, new)) - _staged(checkout, new)):
        with tempfile.TemporaryDirectory(prefix=SCRATCH) as scratch:
            aside = replace(checkout, env={**checkout.env, "GIT_INDEX_FILE": f"{scratch}/index"})
            aside("read-tree", "--no-recurse-submodules", old)
            _stage(aside, old, new, spared)
            old = aside.line("write-tree", "--missing-ok")
    checkout("read-tree", "-m", "-u", "--no-recurse-submodules", *options, old, new)


def _stage(git: Git, old: GitId, new: GitId, paths: set[str]) -> None:
    """Enter in the index what `new` makes of these paths."""
    changes = (change for change in git.changes(old, new) if change.path in paths)
    if entries := [f"{mode} {id}\t{path}" for path, _, id, mode in changes]:
        git("update-index", "-z", "--index-info", input=nul_joined(entries))


def _displaced_by(root: Path, added: Path) -> list[Path]:
    """The files and links that must go for there to be a file at `added`."""
    for path in (*reversed(added.parents[:-1]), added):
        if not _is_folder(root / path):
            return [path] if os.path.lexists(root / path) else []
    return [path.relative_to(root) for path in (root / added).rglob("*") if not _is_folder(path)]


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()
