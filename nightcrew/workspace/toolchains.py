"""Which folders outside the system's own a command needs in order to run what is on PATH."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

_RUNTIMES = ("python3", "python", "node", "go", "java", "ruby", "perl", "git", "rustc", "bash")
_SINGLE_FILES = ("uv", "uvx", "pnpm", "bun", "deno", "just", "cargo", "rustup")
_SYSTEM_FOLDERS = ("/bin", "/sbin", "/usr/bin", "/usr/sbin")
_CREDENTIALS = ("etc/npmrc", ".npmrc", "pip.conf", ".condarc", "credentials.toml", ".netrc", ".env")
_CHOICES = ("PYENV_VERSION", "RUSTUP_TOOLCHAIN", "GOTOOLCHAIN")
_MOST_LINKS = 10
TOOLCHAIN_VARIABLES = ("PATH", "RUSTUP_HOME", "UV_PYTHON_INSTALL_DIR", "XDG_DATA_HOME", *_CHOICES)
"""What says where the user's toolchains are, and which of them they have chosen."""


def user_home(variables: Mapping[str, str]) -> Path:
    return Path(variables.get("HOME") or Path.home())


def search_path(variables: Mapping[str, str]) -> list[Path]:
    """The user's PATH. Then uv's own Pythons, which it would look for in the hidden home."""
    entries = [*variables.get("PATH", os.defpath).split(os.pathsep), "/usr/bin", "/bin"]
    data = variables.get("XDG_DATA_HOME") or user_home(variables) / ".local/share"
    pythons = Path(variables.get("UV_PYTHON_INSTALL_DIR") or Path(data, "uv/python"))
    entries += sorted(map(str, pythons.glob("*/bin")), reverse=True)
    return list(dict.fromkeys(Path(entry) for entry in entries if entry.startswith("/")))


def toolchain_environment(variables: Mapping[str, str]) -> dict[str, str]:
    chosen = {name: variables[name] for name in _CHOICES if name in variables}
    rustup = _rustup_home(variables)
    return chosen | ({"RUSTUP_HOME": str(rustup)} if rustup else {})


def toolchain_paths(variables: Mapping[str, str]) -> Iterator[Path]:
    """Each folder on PATH, and the installations that the programs in it lead to.

    The parent of a `bin` is not enough by itself to count as one: it may be a project, or
    `~/.cargo` with its credentials.
    """
    for folder in search_path(variables):
        if not os.path.isdir(folder):  # noqa: PTH112 (`Path` raises for one that is forbidden)
            continue
        yield folder
        yield folder.resolve()
        if folder.name == "shims":  # pyenv, rbenv, asdf and mise keep their versions beside it.
            yield folder.parent
        with suppress(OSError):
            yield from _installations_of(folder)
    if rustup := _rustup_home(variables):
        yield rustup


def credentials_in(installation: Path) -> Iterator[Path]:
    """The files in which package managers keep a token inside a toolchain."""
    for name in _CREDENTIALS:
        with suppress(OSError):
            if (path := installation / name).is_file() and not path.is_symlink():
                yield path


def _rustup_home(variables: Mapping[str, str]) -> Path | None:
    path = Path(variables.get("RUSTUP_HOME") or user_home(variables) / ".rustup")
    return path if path.is_dir() else None


def _installations_of(folder: Path) -> Iterator[Path]:
    yield from _virtualenv(folder.parent)
    for name in _RUNTIMES:
        if (folder / name).exists():
            yield from _installation((folder / name).resolve().parent)
    if str(folder) not in _SYSTEM_FOLDERS:
        for link in [Path(entry) for entry in os.scandir(folder) if entry.is_symlink()]:
            yield from _linked_tool(link)


def _linked_tool(link: Path) -> Iterator[Path]:
    """pipx, `uv tool` and `npm -g` put only a link on PATH."""
    path = link
    for _ in range(_MOST_LINKS):
        if not path.is_symlink():
            return
        path = Path(os.path.normpath(path.parent.resolve() / path.readlink()))
        if "node_modules" in path.parts:
            yield Path(*path.parts[: path.parts.index("node_modules") + 1])
        elif path.parent != link.parent:
            yield from _virtualenv(path.parent.parent)
            if link.name in (*_SINGLE_FILES, *_RUNTIMES) and path.is_file():
                yield path


def _installation(bin: Path) -> Iterator[Path]:
    yield bin
    if bin.name == "bin" and (bin.parent / "lib").is_dir():
        yield bin.parent


def _virtualenv(root: Path) -> Iterator[Path]:
    try:
        config = (root / "pyvenv.cfg").read_text(errors="replace")
    except OSError:
        return
    yield root
    yield from _installation((root / "bin/python").resolve().parent)
    if home := re.search(r"(?m)^home\s*=\s*(/.*)$", config):
        yield from _installation(Path(home[1].strip()))
