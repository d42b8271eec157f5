"""Carrying git objects to the journal and back."""

import hashlib
import struct
from collections.abc import Sequence

from nightcrew.core.values import GitId
from nightcrew.workspace.git.command import Git

_HEADER = struct.Struct(">4sII")


def pack_between(git: Git, old: GitId, new: GitId) -> bytes:
    """What tree `new` adds to tree `old`, as deltas: a line added to a file costs a line."""
    parts = git("diff-tree", "-r", "-t", "-z", "--no-renames", old, new).split(b"\0")
    changes = [change.split() for change in parts[0:-1:2]]
    known = {before for _, _, before, _, _ in changes}  # So a file that only moved costs nothing.
    wanted = [f"-{old}".encode(), new.encode()]
    for (_, mode, _, id, _), path in zip(changes, parts[1::2], strict=True):
        if mode not in (b"160000", b"000000") and id not in known:
            wanted.append(id + b" " + path.replace(b"\n", b"?")[:1_000])
    return git("pack-objects", "--stdout", "-q", "--threads=1", input=b"\n".join(wanted) + b"\n")


def unpack(git: Git, packs: Sequence[bytes], like: GitId) -> None:
    """Load a chain of packs with one process, by joining them into one."""
    if not packs:
        return
    hash = hashlib.sha256 if len(like) == 64 else hashlib.sha1
    count = sum(_HEADER.unpack_from(pack)[2] for pack in packs)
    entries = (pack[_HEADER.size : -hash().digest_size] for pack in packs)
    joined = _HEADER.pack(b"PACK", 2, count) + b"".join(entries)
    git("unpack-objects", "-q", input=joined + hash(joined).digest())
