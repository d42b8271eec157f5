"""Which of the host's files a command can see, as options for bubblewrap."""

import os
from functools import lru_cache
from pathlib import Path

from nightcrew.workspace.sandbox import host_files
from nightcrew.workspace.sandbox.backend import Access
from nightcrew.workspace.sandbox.host_files import SYSTEM
from nightcrew.workspace.sandbox.toolchains import credentials_in, user_home

_WORKSPACE = {
    "files": "/workspace",
    "home": "/home/nightcrew",
    "tmp": "/tmp",
    "outputs": "/outputs",
}
PATHS = _WORKSPACE | {"history": "/history", "cache": "/cache", "rg": "/programs"}

_EMPTY = ["--dev-bind", "/dev/null"]
_NO_SETTINGS = Path(__file__).with_name("maven-settings.xml")
"""Maven refuses an empty file."""


def system() -> list[str]:
    """Read-only binds for the operating system's own folders."""
    return _system(host_files.period())


def user_files(access: Access, also: tuple[Path, ...]) -> list[str]:
    """Read-only binds for toolchains and `sandbox.read`, and covers for what stays hidden."""
    chosen, asked = host_files.chosen(access.variables), host_files.asked_for(access, PATHS)
    return _user_files(chosen, asked, also, access.state, host_files.period())


@lru_cache(maxsize=1)
def _system(period: float) -> list[str]:
    options = []
    for path in map(Path, SYSTEM):
        if path.is_symlink():
            options += ["--symlink", str(path.readlink()), str(path)]
        elif path.exists():
            options += ["--ro-bind", str(path), str(path)]
    for path in host_files.in_etc():
        options += ["--ro-bind-try", str(path), str(path)]
    return [*options, "--proc", "/proc", "--dev", "/dev"]


@lru_cache(maxsize=32)
def _user_files(
    variables: host_files.Chosen,
    asked: frozenset[Path],
    also: tuple[Path, ...],
    state: Path,
    period: float,
) -> list[str]:
    user = user_home(dict(variables)).resolve()
    found = host_files.toolchains(variables, also, state, _WORKSPACE.values())
    whole = {path for path in map(Path, SYSTEM) if not path.is_symlink()}
    hidden = [state] if user in map(Path.resolve, asked) else [user, state]
    covers = {
        folder / path.relative_to(folder.resolve())
        for folder in {*whole, *found, *asked}
        for path in hidden
        if path.is_relative_to(folder.resolve()) and path.is_dir()
    }
    visible = dict.fromkeys(map(Path, SYSTEM), True)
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
