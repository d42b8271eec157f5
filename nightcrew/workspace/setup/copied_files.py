"""`sandbox.copy_files`: untracked files of the user's checkout that tests need."""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from nightcrew.core.errors import BadInput

_MOST_BYTES = 2**20


@dataclass(frozen=True)
class Copied:
    content: bytes = field(repr=False)
    mode: int


def read_copied(checkout: Path | None, names: Iterable[str]) -> dict[str, Copied]:
    """Raises `BadInput` for a file that cannot be copied."""
    return {name: _read(checkout, name) for name in names}


def place_copied(copied: Mapping[str, Copied], files: Path, tracked: Collection[str]) -> None:
    for name, file in copied.items():
        path = files.resolve() / name
        if name in tracked:
            raise _refusal(name, "is tracked, so every workspace has it already. Remove it here.")
        if os.path.realpath(path) != str(path):
            raise _refusal(name, "lies behind a link. Name it by its real path.")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(file.content)
        path.chmod(file.mode)


def _read(checkout: Path | None, name: str) -> Copied:
    if checkout is None:
        raise _refusal(name, "has no checkout to come from, since `repo` is a URL.")
    path = checkout / name
    try:
        if not path.is_file():
            raise _refusal(name, f"is not a file in {checkout}.")
        if (found := path.stat()).st_size > _MOST_BYTES:
            raise _refusal(name, "is over 1 MB. Show it with `sandbox.read` instead.")
        return Copied(path.read_bytes(), found.st_mode & 0o777 | 0o600)
    except OSError as error:
        raise _refusal(name, f"cannot be read: {error.strerror}.") from None


def _refusal(name: str, why: str) -> BadInput:
    return BadInput(f"`sandbox.copy_files`: {name} {why}")
