"""Deleting a branch without losing anything that is on it."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from nightcrew.core.values import GitId
from nightcrew.workspace.git.changes import ScratchRepo
from nightcrew.workspace.git.command import push_with
from nightcrew.workspace.git.merge import InTheWay, checkouts_of
from nightcrew.workspace.git.remote import Remote
from nightcrew.workspace.git.repository import Repository


def is_merged(scratch: ScratchRepo, tip: GitId, bases: Iterable[GitId]) -> bool:
    return any(scratch.git.holds(base, tip) for base in bases)


def is_squashed(scratch: ScratchRepo, tip: GitId, bases: Iterable[GitId]) -> bool:
    """Whether to merge `tip` into one of `bases` would change nothing."""
    git = scratch.git
    related = (base for base in bases if git.ask("merge-base", base, tip))
    return any(scratch.merged(base, tip) == (git.tree_of(base), []) for base in related)


def why_in_use(repository: Repository, branch: str) -> str | None:
    try:
        checkouts = checkouts_of(repository, branch)
    except InTheWay as error:
        return str(error)
    return f"It is checked out in {checkouts[0].cwd}." if checkouts else None


def as_remote(repository: Repository, scratch: ScratchRepo) -> Remote:
    """The repository's own hooks run, and not those that the user has for every clone."""
    git = repository.reaching(scratch.git)
    git = replace(git, config=(*git.config, "core.hooksPath=/dev/null"))
    return Remote(git, repository.location)


def delete_branch(remote: Remote, branch: str, tip: GitId) -> None:
    """Raises `GitError` unless it is still at `tip`, which the receiver checks under its lock."""
    ref, git = f"refs/heads/{branch}", partial(remote.git, timeout=300)
    push_with(git, f"--force-with-lease={ref}:{tip}", "--", remote.name, f":{ref}")
