"""The files of the host that commands are meant to read, whichever kind of sandbox shows them."""

import os
import tempfile
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from nightcrew.core.errors import BadInput, Unavailable
from nightcrew.core.settings import SandboxSettings
from nightcrew.core.values import digest
from nightcrew.workspace.sandbox.backend import Access, check_readable
from nightcrew.workspace.sandbox.environment import CERTIFICATES, Purpose
from nightcrew.workspace.sandbox.limits.disk import entries_under
from nightcrew.workspace.sandbox.toolchains import (
    TOOLCHAIN_VARIABLES,
    search_path,
    toolchain_paths,
    user_home,
)

Chosen = tuple[tuple[str, str], ...]
"""The variables that say where the user's toolchains are, in a form that can key a cache."""

SYSTEM = ("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/nix/store")
_ETC = (
    *("passwd", "group", "hosts", "nsswitch.conf", "alternatives", "ld.so.cache", "localtime"),
    *("os-release", "services", "protocols", "mime.types", "fonts", "maven", "perl"),
    *("ssl/certs", "ssl/openssl.cnf", "ssl/cert.pem", "ca-certificates", "pki/ca-trust"),
    *("pki/tls/certs", "crypto-policies"),
)
_NETWORK_FILES = ("/etc/resolv.conf", "/etc/pip.conf", "/etc/xdg/pip")
_RESCAN = 60
"""Seconds after which a newly installed toolchain becomes visible."""


def period() -> float:
    """Scanning the host takes longer than most commands do, so its result is cached by this."""
    return time.monotonic() // _RESCAN


def chosen(variables: Mapping[str, str]) -> Chosen:
    names = ("HOME", *TOOLCHAIN_VARIABLES)
    return tuple((name, variables[name]) for name in names if name in variables)


def in_etc() -> list[Path]:
    versioned = [*Path("/etc").glob("java*"), *Path("/etc").glob("python3*")]
    return [*(Path("/etc", name) for name in _ETC), *versioned]


def for_network(access: Access, purpose: Purpose) -> list[Path]:
    if purpose != "setup" and not access.settings.allow_hosts:
        return []
    certificates = [access.variables.get(name, "") for name in CERTIFICATES]
    return [
        Path(path)
        for path in sorted({*certificates, *(_NETWORK_FILES if purpose == "setup" else ())})
        if path.startswith("/") and not path.startswith(("/etc/ssl/certs", "/usr/"))
    ]


def asked_for(access: Access, fixed_paths: Mapping[str, str]) -> frozenset[Path]:
    try:
        check_readable(access.settings, access.state, fixed_paths)
    except BadInput as error:  # Once a run has started, a person must fix this, not the model.
        raise Unavailable(str(error)) from None
    return frozenset(map(Path, access.settings.read))


def toolchains(
    variables: Chosen, also: Iterable[Path], state: Path, own: Iterable[str] = ()
) -> set[Path]:
    """`own` are the sandbox's own folders, which none of these may cover."""
    # A socket can be reached through a read-only bind, so a wide folder is shown only if asked for.
    private = [user_home(dict(variables)).resolve() / ".local", state]
    private += map(Path, ["/run", "/var/run", "/etc", "/tmp", tempfile.gettempdir(), *own])
    return {
        folder
        for folder in {*toolchain_paths(dict(variables)), *also}
        if not any(path.is_relative_to(folder) for path in private)
        and not folder.resolve().is_relative_to(state)
    }


def installed_stamp(settings: SandboxSettings, variables: Mapping[str, str], state: Path) -> str:
    """It changes when a toolchain or a system library does, or a file in `sandbox.read`."""
    roots = {*toolchains(chosen(variables), (), state), *search_path(variables)}
    paths = set(map(str, [*in_etc(), *_NETWORK_FILES, *filter(os.path.isfile, roots)]))
    for root in roots:
        with suppress(OSError):
            paths.update(entry.path for entry in os.scandir(root) if entry.name != "__pycache__")
    asked = [Path(path).resolve() for path in settings.read]
    paths.update(path for path, _ in entries_under(asked, opening=False))
    stamps = []
    for path in sorted(paths):
        with suppress(OSError):
            about = os.stat(path)  # noqa: PTH116
            stamps.append((path, about.st_size, about.st_mtime_ns))
    return digest(ascii(stamps))
