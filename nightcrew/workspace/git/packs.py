"""Git packs, which is how the journal stores snapshots."""

import hashlib
import os
import struct
from collections.abc import Sequence

from nightcrew.core.values import GitId, hash_name
from nightcrew.workspace.git.command import Git

_HEADER = struct.Struct(">4sII")


def pack_between(git: Git, old: GitId, new: GitId) -> bytes:
    """What tree `new` adds to the tree or commit `old`, as deltas: a new line costs a line."""
    changes = list(git.changes(old, new, "-t"))
    known = {change.old_id for change in changes}  # So a file that only moved costs nothing.
    wanted = [f"-{old}".encode(), new.encode()]
    for path, _, id, mode in changes:
        if mode not in ("160000", "000000") and id not in known:
            wanted.append(f"{id} ".encode() + os.fsencode(path).replace(b"\n", b"?")[:1_000])
    return git("pack-objects", "--stdout", "-q", "--threads=1", input=b"\n".join(wanted) + b"\n")


def pack_commits(git: Git, old: GitId, new: GitId) -> bytes:
    """The commits that `new` has and `old` lacks, with their files."""
    return git("pack-objects", "--revs", "--stdout", "-q", input=f"{new}\n^{old}\n".encode())


def unpack(git: Git, packs: Sequence[bytes], like: GitId) -> None:
    """Load a chain of packs with one process, by joining them into one."""
    if not packs:
        return
    hash = hashlib.new(hash_name(like))
    count = sum(_HEADER.unpack_from(pack)[2] for pack in packs)
    entries = (pack[_HEADER.size : -hash.digest_size] for pack in packs)
    joined = _HEADER.pack(b"PACK", 2, count) + b"".join(entries)
    hash.update(joined)
    git("unpack-objects", "-q", input=joined + hash.digest())
