"""Dropping from the mirrors the commits that no run has used for a long time."""

import os
import uuid
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from nightcrew.core.values import GitId
from nightcrew.host.files import remove_tree, try_lock
from nightcrew.workspace.git.command import Git

# A kept ref must stay a file of its own, whose time says when it was last used.
_GC = ("-c", "gc.packRefs=false", "-c", "gc.autoDetach=false", "-c", "gc.writeCommitGraph=false")
# A workspace may have borrowed an object that no ref holds, and git then renews its time.
_PRUNE = ("gc", "--quiet", "--prune=30.days.ago")


def trim_mirrors(
    mirrors: Path, before: float, needed: Callable[[], Collection[GitId]]
) -> Iterator[Path]:
    """Those that lose a commit last used `before`. One that has none left is removed."""
    for mirror in mirrors.glob("[0-9a-f]" * 12 + "/"):
        if (lock := try_lock(mirror / "fetching")) is None:
            continue
        with os.fdopen(lock):
            git, kept = Git(mirror, holding=(lock,)), list(mirror.glob("refs/kept/*"))
            old = [ref for ref in kept if ref.stat().st_mtime < before and ref.name not in needed()]
            if len(old) == len(kept) and (old or mirror.stat().st_mtime < before):
                mirror.rename(mirrors / f".trimmed-{uuid.uuid4().hex}")
            elif old:
                for ref in old:
                    ref.unlink()
                git.attempt(*_GC, *_PRUNE)
            elif kept:
                git.attempt(*_GC, "-c", "gc.auto=6700", *_PRUNE, "--auto")
        if old:
            yield mirror
    for trimmed in mirrors.glob(".trimmed-*"):
        remove_tree(trimmed)
