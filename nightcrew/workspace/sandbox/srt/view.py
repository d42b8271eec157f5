"""What a command under srt may read and write. It may read whatever is not hidden."""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from nightcrew.host.platform import KERNEL_FOLDERS
from nightcrew.host.programs import ripgrep
from nightcrew.workspace.sandbox import host_files
from nightcrew.workspace.sandbox.backend import Access, Command
from nightcrew.workspace.sandbox.gateway import INTERPRETER
from nightcrew.workspace.sandbox.toolchains import credentials_in, user_home
from nightcrew.workspace.setup.downloads import LINKS, PARTS

_LINUX_SYSTEM = (*host_files.SYSTEM, *KERNEL_FOLDERS)
_MACOS_SYSTEM = (
    *host_files.SYSTEM,
    *("/dev", "/System", "/Library", "/Applications", "/opt", "/private"),
)
_MACOS_PRIVATE = (
    *("/Users", "/Volumes", "/System/Volumes/Data/Users", "/Library/Keychains", "/private/tmp"),
    *(f"/private/var/{name}" for name in ("folders", "tmp", "root", "log", "mail")),
    *("/opt/homebrew/var", "/usr/local/var"),
)
_MOST_LINKS = 10


@dataclass(frozen=True)
class View:
    """Each path is a real one, except for the last part of a link's."""

    hidden: frozenset[Path]
    shown: frozenset[Path] = frozenset()
    links: frozenset[Path] = frozenset()
    """These can be followed, which does not show what they lead to."""
    writable: frozenset[Path] = frozenset()

    def shows(self, path: Path) -> bool:
        for place in (path, *path.parents):
            if place in self.shown or place in self.writable:
                return True
            if place in self.hidden:
                return False
        return True

    def showing(self, paths: Iterable[Path], links: Iterable[Path] = ()) -> "View":
        paths = [path for path in paths if os.path.exists(path)]  # noqa: PTH110 - it never raises.
        shown = set(self.shown)
        for path in sorted({part for p in paths for part in _around(p.resolve(), self.hidden)}):
            if not replace(self, shown=frozenset(shown)).shows(path):
                shown.add(path)
        passed = {link for path in (*paths, *links) for link in _links_on(path)}
        passed |= {path for path in shown if path.is_symlink()}
        view = replace(self, shown=frozenset(shown - passed))
        return replace(view, links=frozenset(p for p in passed | self.links if not view.shows(p)))


def view_for(command: Command, access: Access, tmp: Path, on_macos: bool) -> View:
    workspace, is_setup = command.workspace, command.purpose == "setup"
    downloads = [workspace / LINKS / part for part in PARTS]
    own = [path for path in downloads if is_setup or path.readlink().is_relative_to(workspace)]
    written = [workspace / "files", workspace / "home", tmp, *filter(Path.exists, own)]
    read = [workspace / "outputs", workspace / LINKS, access.history, access.cache / "modules"]
    read += host_files.for_network(access, command.purpose)
    view = replace(host_view(access, on_macos), writable=frozenset(map(Path.resolve, written)))
    return view.showing([*read, *written])


def host_view(access: Access, on_macos: bool) -> View:
    chosen, asked = host_files.chosen(access.variables), host_files.asked_for(access, {})
    return _host_view(chosen, asked, access.state, on_macos, host_files.period())


@lru_cache(maxsize=32)
def _host_view(
    variables: host_files.Chosen, asked: frozenset[Path], state: Path, on_macos: bool, period: float
) -> View:
    system = set(map(Path, _MACOS_SYSTEM if on_macos else _LINUX_SYSTEM))
    private = [path for path in Path("/").iterdir() if not (path in system or path.is_symlink())]
    private += [user_home(dict(variables)), Path(tempfile.gettempdir()), state]
    private += filter(Path.is_symlink, state.iterdir())  # Its folders may be on other disks.
    private += map(Path, _MACOS_PRIVATE if on_macos else ())
    hidden = set(map(Path.resolve, private)) - {Path("/"), *map(Path.resolve, asked)}
    found = host_files.toolchains(variables, filter(None, (*INTERPRETER, ripgrep())), state)
    links = {path for path in found if path.is_symlink() and not path.is_dir()}
    found = {path for path in found - links if path.name != "activate"}  # It may export keys.
    view = View(frozenset(hidden)).showing([*system, *host_files.in_etc(), *found, *asked], links)
    secrets = {file.resolve() for path in found for file in credentials_in(path)}
    secrets = set(filter(view.shows, secrets)).difference(map(Path.resolve, asked))
    return replace(view, hidden=view.hidden | secrets, shown=view.shown - secrets)


def _around(path: Path, hidden: Collection[Path]) -> Iterator[Path]:
    """The path, or its parts beside what is hidden in it.

    On macOS, what is hidden within something shown is hidden whole, with any workspace in it.
    """
    if path.is_symlink() or not any(path in place.parents for place in hidden):
        yield path
        return
    for child in path.iterdir():
        if child not in hidden:
            yield from _around(child, hidden)


def _links_on(path: Path, followed: int = 0) -> Iterator[Path]:
    for part in (path, *path.parents):
        if followed < _MOST_LINKS and part.is_symlink():
            yield (link := part.parent.resolve() / part.name)
            yield from _links_on(
                Path(os.path.normpath(link.parent / link.readlink())), followed + 1
            )
