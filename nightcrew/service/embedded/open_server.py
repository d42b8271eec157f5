"""A home whose server has no network of its own: its key, and the owner's way in."""

import os
import secrets
import shlex
from contextlib import closing, suppress
from pathlib import Path
from urllib.parse import quote, unquote

from nightcrew.core.values import digest
from nightcrew.host.files import write_atomically
from nightcrew.host.home import Home
from nightcrew.host.platform import LONGEST_SOCKET_PATH
from nightcrew.service.embedded.record import workers_name
from nightcrew.service.embedded.relay import SIGNING_SOCKET
from nightcrew.service.embedded.server import DATABASE
from nightcrew.service.embedded.signatures import HOUR, KEY_FILE, Key

_SCHEME = "unix://"
_OPENED = "opened"
"""It lies beside a database that others have been able to write to."""


def key_of(home: Home) -> Key | None:
    """If the server is open and its key is lost, one with which nothing has been signed."""
    if key := Key.read(home.path / "service"):
        return key
    return Key(secrets.token_bytes()) if (home.path / "temporal" / _OPENED).exists() else None


def signed_id(home: Home, id: str, *subject: str, seconds: int = HOUR) -> str:
    """An id for a workflow that the owner starts, by which its activities can tell that."""
    return f"{id}~{key.sign(*subject, seconds=seconds)}" if (key := key_of(home)) else id


def set_open(home: Home, is_open: bool) -> None:
    """Call this before the server starts."""
    path = home.folder("service") / KEY_FILE
    if is_open:
        (home.folder("temporal") / _OPENED).touch()
        if not Key.read(path.parent):
            write_atomically(path, secrets.token_hex(32))
    elif key_of(home):
        _forget_workflows(home)
        for mark in (home.folder("temporal") / _OPENED, path):
            mark.unlink(missing_ok=True)


def _forget_workflows(home: Home) -> None:
    """Anyone may have left a schedule or a signal there, which would be trusted from now on."""
    from nightcrew.journal import outbox
    from nightcrew.journal.store import Journal

    with closing(Journal(home.journal)) as journal:
        runs = journal.run_ids(finished=0)
        with journal.write() as tx:
            for run in runs:
                outbox.add(tx.connection, run, workers_name(home, embedded=True))
    for entry in home.folder("temporal").glob(f"{DATABASE}*"):
        entry.unlink()


def signing_address(home: Home) -> str | None:
    """Where the owner's `temporal` CLI must connect, if the server is open."""
    if key_of(home) is None:
        return None
    folder = home.path / "service"
    if len(bytes(folder / SIGNING_SOCKET)) > LONGEST_SOCKET_PATH:
        folder = _short_link(folder)
    return f"{_SCHEME}{quote(bytes(folder / SIGNING_SOCKET))}"


def _short_link(folder: Path) -> Path:
    """It must outlast this process. Nobody else can replace it, and it grants no access."""
    link = Path(f"/tmp/nightcrew-{digest(folder)}")
    with suppress(OSError):
        link.symlink_to(folder)
    with suppress(OSError):
        if link.lstat().st_uid == os.geteuid() and link.readlink() == folder:
            return link
    return folder


def is_signing_address(home: Home, address: str) -> bool:
    folder = Path(unquote(address.removeprefix(_SCHEME))).parent
    return address.startswith(_SCHEME) and folder.resolve() == (home.path / "service").resolve()


def owners_line(home: Home) -> str | None:
    """What the owner types once in a shell, before any `temporal` command."""
    address = signing_address(home)
    return address and f"export TEMPORAL_ADDRESS={shlex.quote(address)}"
