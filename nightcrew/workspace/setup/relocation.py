"""Moving what `setup` made to another path, for sandboxes in which workspaces have no fixed one.

A virtualenv holds its own path as text, which can be replaced. A program may hold it compiled, and
Poetry holds a hash of it. So a result is moved only once `setup` has made the same files, but for
that text, at two paths.
"""

import hashlib
import os
import re
import stat
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from nightcrew.workspace.files import Files
from nightcrew.workspace.sandbox.limits.disk import entries_under
from nightcrew.workspace.setup.footprint import INDEX

# Python corrects the path in its bytecode as it loads it. pytest does not, in its own.
_BYTECODE = re.compile(r"/__pycache__/[^/]*\.\w+-\d+(\.opt-\d)?\.pyc$")
_INSTALLERS_RECORDS = re.compile(r"\.dist-info/(RECORD|uv_cache\.json)$")
"""They hold hashes and times, which nothing that runs looks at."""
LONGEST_PATH = 200
"""With more, the first line of a script could be too long for the kernel."""


@dataclass(frozen=True)
class Survey:
    digest: str
    """Of the files, without the workspace's path. Empty if that cannot be replaced."""
    holders: list[str]
    """The files and links that hold the path."""


def survey(workspace: Path, written: Iterable[str]) -> Survey:
    hash, holders, own = hashlib.sha256(), [], bytes(workspace)
    for path, about in sorted(entries_under([workspace / name for name in written], False)):
        name, content = path.removeprefix(f"{workspace}/"), b""
        if stat.S_ISLNK(about.st_mode):
            content = bytes(Path(path).readlink())
        elif stat.S_ISREG(about.st_mode) and not _BYTECODE.search(name):
            content = Path(path).read_bytes()
        if own in content:
            if b"\0" in content:
                return Survey("", [])
            holders.append(name)
        if _INSTALLERS_RECORDS.search(name) or name == INDEX:
            content = b""
        content = content.replace(own, b"\0")
        hash.update(b"%s\0%d %d\0%s" % (os.fsencode(name), about.st_mode, len(content), content))
    return Survey(hash.hexdigest(), holders)


def relocate(workspace: Path, holders: Iterable[str], old: str) -> None:
    def moved(name: str, content: bytes) -> bytes:
        return content.replace(os.fsencode(old), bytes(workspace))

    for name in holders:
        if (path := workspace / name).is_symlink():
            target = moved(name, bytes(path.readlink()))
            path.unlink()
            path.symlink_to(os.fsdecode(target))
        else:
            Files(workspace).rewrite(name, moved)
