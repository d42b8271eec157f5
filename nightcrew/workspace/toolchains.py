"""Which folders outside the system's own a command needs in order to run what is on PATH."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

_RUNTIMES = ("python3", "python", "node", "go", "java", "ruby", "perl", "git", "rustc", "bash")


def search_path(variables: Mapping[str, str]) -> list[Path]:
    entries = variables.get("PATH", os.defpath).split(os.pathsep)
    return list(dict.fromkeys(Path(entry) for entry in entries if entry.startswith("/")))


def rustup_home(variables: Mapping[str, str]) -> Path | None:
    path = Path(variables.get("RUSTUP_HOME") or Path.home() / ".rustup")
    return path if path.is_dir() else None


def toolchain_folders(variables: Mapping[str, str]) -> Iterator[Path]:
    """Each folder on PATH, and the installations that the programs in it lead to.

    The parent of a `bin` is not enough by itself to count as one: it may be a project, or
    `~/.cargo` with its credentials.
    """
    for folder in search_path(variables):
        if not folder.is_dir():
            continue
        yield folder
        yield folder.resolve()
        if folder.name == "shims":  # pyenv, rbenv, asdf and mise keep their versions beside it.
            yield folder.parent
        yield from _virtualenv(folder.parent)
        for name in _RUNTIMES:
            if (folder / name).exists():
                yield from _installation((folder / name).resolve().parent)
    if rustup := rustup_home(variables):
        yield rustup


def _installation(bin: Path) -> Iterator[Path]:
    yield bin
    if bin.name == "bin" and (bin.parent / "lib").is_dir():
        yield bin.parent


def _virtualenv(root: Path) -> Iterator[Path]:
    try:
        config = (root / "pyvenv.cfg").read_text()
    except OSError:
        return
    yield root
    if home := re.search(r"(?m)^home\s*=\s*(/.*)$", config):
        yield from _installation(Path(home[1].strip()))
