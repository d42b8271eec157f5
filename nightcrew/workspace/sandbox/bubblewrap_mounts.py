"""What a sandbox is shown of the host's files, as options for bubblewrap."""

import os
import tempfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from nightcrew.core.errors import BadInput
from nightcrew.workspace.sandbox.toolchains import credentials_in

MOUNTS = {"files": "/workspace", "home": "/home/nightcrew", "tmp": "/tmp", "outputs": "/outputs"}
"""The parts of a workspace, and where each appears. Fixed paths let a virtualenv be copied."""
HISTORY = "/history"
CACHE = "/cache"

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


def check_readable(path: Path, state: Path) -> None:
    """Raises `BadInput` if `sandbox.read` cannot show this path."""
    if not path.exists():
        raise BadInput(f"`sandbox.read`: {path} does not exist.")
    if path.resolve().is_relative_to(state):
        raise BadInput(f"`sandbox.read`: {path} is in NIGHTCREW_HOME, which is never shown.")
    for own in (*MOUNTS.values(), HISTORY, CACHE, "/proc", "/dev"):
        if Path(own).is_relative_to(path):
            raise BadInput(
                f"`sandbox.read`: {path} would cover the sandbox's own {own}. "
                "Name the folders in it that are needed."
            )


def system() -> Iterator[str]:
    for path in map(Path, _SYSTEM):
        if path.is_symlink():
            yield from ("--symlink", str(path.readlink()), str(path))
        elif path.exists():
            yield from ("--ro-bind", str(path), str(path))
    versioned = [*Path("/etc").glob("java*"), *Path("/etc").glob("python3*")]
    for path in [*(Path("/etc", name) for name in _ETC), *versioned]:
        yield from ("--ro-bind-try", str(path), str(path))
    yield from ("--proc", "/proc", "--dev", "/dev")


def shown(
    toolchains: Iterable[Path], asked: Collection[Path], user: Path, state: Path
) -> list[str]:
    """Read-only binds for toolchains and `sandbox.read`, and covers for what stays hidden."""
    # A socket can be reached through a read-only bind, so nothing wide is shown unasked.
    private = [user / ".local", state, Path("/run"), Path("/var/run"), Path("/etc")]
    private += map(Path, [tempfile.gettempdir(), *MOUNTS.values()])
    found = {
        folder
        for folder in set(toolchains)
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
    options, sealing = [], []
    # Outer paths come first, so that a toolchain shows through the cover on a home.
    for path in sorted({*found, *asked, *covers}):
        seen = next((visible[p] for p in (path, *path.parents) if p in visible), False)
        if path in covers and seen:
            options += ["--tmpfs", str(path)]
            sealing += ["--remount-ro", str(path)]
        elif path not in covers and not seen:
            options += ["--ro-bind-try", str(path), str(path)] if path in asked else _tool(path)
        if path in found - covers and (not seen or path.resolve() == path):
            for file in set(credentials_in(path)).difference(asked):
                blank = ["--ro-bind", str(_NO_SETTINGS)] if file.suffix == ".xml" else _EMPTY
                options += [*blank, str(file)]
        visible[path] = path not in covers
    return options + sealing


def _tool(path: Path) -> list[str]:
    if path.is_symlink() and not path.is_dir():  # A bind would show what it leads to.
        return ["--symlink", os.path.realpath(path), str(path)]
    if path.name == "activate":  # People export keys in it. PATH already does what it would.
        return [*_EMPTY, str(path)]
    return ["--ro-bind-try", str(path), str(path)]
