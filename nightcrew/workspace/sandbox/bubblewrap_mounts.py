"""Which of the host's files a command can see, as options for bubblewrap."""

import os
import tempfile
import time
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path

from nightcrew.workspace.sandbox.toolchains import (
    TOOLCHAIN_VARIABLES,
    credentials_in,
    toolchain_paths,
    user_home,
)

_WORKSPACE = {
    "files": "/workspace",
    "home": "/home/nightcrew",
    "tmp": "/tmp",
    "outputs": "/outputs",
}
PATHS = _WORKSPACE | {"history": "/history", "cache": "/cache", "rg": "/programs"}

_RESCAN = 60
"""Seconds after which a newly installed toolchain becomes visible."""
_EMPTY = ["--dev-bind", "/dev/null"]
_NO_SETTINGS = Path(__file__).with_name("maven-settings.xml")
"""Maven refuses an empty file."""
_SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
_ETC = (
    *("passwd", "group", "hosts", "nsswitch.conf", "alternatives", "ld.so.cache", "localtime"),
    *("os-release", "services", "protocols", "mime.types", "fonts", "maven", "perl"),
    *("ssl/certs", "ssl/openssl.cnf", "ssl/cert.pem", "ca-certificates", "pki/ca-trust"),
    *("pki/tls/certs", "crypto-policies"),
)


def system() -> list[str]:
    """Read-only binds for the operating system's own folders."""
    return _system(_period())


def user_files(
    variables: Mapping[str, str], read: Iterable[str], also: tuple[Path, ...], state: Path
) -> list[str]:
    """Read-only binds for toolchains and `sandbox.read`, and covers for what stays hidden."""
    names = ("HOME", *TOOLCHAIN_VARIABLES)
    chosen = tuple((name, variables[name]) for name in names if name in variables)
    return _user_files(chosen, frozenset(map(Path, read)), also, state, _period())


def _period() -> float:
    """Scanning the host takes longer than most commands do, so its result is cached by this."""
    return time.monotonic() // _RESCAN


@lru_cache(maxsize=1)
def _system(period: float) -> list[str]:
    options = []
    for path in map(Path, _SYSTEM):
        if path.is_symlink():
            options += ["--symlink", str(path.readlink()), str(path)]
        elif path.exists():
            options += ["--ro-bind", str(path), str(path)]
    versioned = [*Path("/etc").glob("java*"), *Path("/etc").glob("python3*")]
    for path in [*(Path("/etc", name) for name in _ETC), *versioned]:
        options += ["--ro-bind-try", str(path), str(path)]
    return [*options, "--proc", "/proc", "--dev", "/dev"]


@lru_cache(maxsize=32)
def _user_files(
    variables: tuple[tuple[str, str], ...],
    asked: frozenset[Path],
    also: tuple[Path, ...],
    state: Path,
    period: float,
) -> list[str]:
    user = user_home(dict(variables)).resolve()
    # A socket can be reached through a read-only bind, so a wide folder is bound only if asked for.
    private = [user / ".local", state, Path("/run"), Path("/var/run"), Path("/etc")]
    private += map(Path, [tempfile.gettempdir(), *_WORKSPACE.values()])
    found = {
        folder
        for folder in {*toolchain_paths(dict(variables)), *also}
        if not any(path.is_relative_to(folder) for path in private)
        and not folder.resolve().is_relative_to(state)
    }
    whole = {path for path in map(Path, _SYSTEM) if not path.is_symlink()}
    hidden = [state] if user in map(Path.resolve, asked) else [user, state]
    covers = {
        folder / path.relative_to(folder.resolve())
        for folder in {*whole, *found, *asked}
        for path in hidden
        if path.is_relative_to(folder.resolve()) and path.is_dir()
    }
    visible = dict.fromkeys(map(Path, _SYSTEM), True)
    options, read_only = [], []
    # Outer paths come first, so that a toolchain shows through the cover on a home.
    for path in sorted({*found, *asked, *covers}):
        seen = next((visible[p] for p in (path, *path.parents) if p in visible), False)
        if path in covers and seen:
            options += ["--tmpfs", str(path)]
            read_only += ["--remount-ro", str(path)]
        elif path not in covers and not seen:
            options += ["--ro-bind-try", str(path), str(path)] if path in asked else _tool(path)
        if path in found - covers and (not seen or path.resolve() == path):
            for file in set(credentials_in(path)).difference(asked):
                blank = ["--ro-bind", str(_NO_SETTINGS)] if file.suffix == ".xml" else _EMPTY
                options += [*blank, str(file)]
        visible[path] = path not in covers
    return options + read_only


def _tool(path: Path) -> list[str]:
    if path.is_symlink() and not path.is_dir():  # A bind would show what it leads to.
        return ["--symlink", os.path.realpath(path), str(path)]
    if path.name == "activate":  # People export keys in it. PATH already does what it would.
        return [*_EMPTY, str(path)]
    return ["--ro-bind-try", str(path), str(path)]
