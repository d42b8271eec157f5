"""Which callers the relay admits: the owner's programs, but not `setup` or other web sites."""

import socket
from collections.abc import Mapping
from contextlib import suppress

import psutil

from nightcrew.core.limits.network import LOOPBACK_NAMES, Host
from nightcrew.host.platform import LINUX
from nightcrew.host.platform.sockets import is_held_outside_sandboxes, owners_socket

_READS = 3  # A table that changes while it is read may skip a row.
_SETUP_OPTIONS = {"--as-pid-1", "--share-net", "--new-session"}


def is_owner(caller: socket.socket) -> bool:
    """Only Linux tells whose a TCP connection is.

    `setup` runs as the owner on the host's network, and could hide which sockets it holds. So while
    one runs, a caller must be seen to be outside it. That is not asked at other times, since an ssh
    tunnel or a browser in a sandbox of its own cannot show it.
    """
    if not LINUX:
        return True
    in_setup = _setup_is_running()  # First: a `setup` that has ended has closed its sockets.
    inode = next(filter(None, (owners_socket(caller) for _ in range(_READS))), None)
    caller.getpeername()  # It raises after a reset, when the row may be a later connection's.
    return inode is not None and (not in_setup or is_held_outside_sandboxes(inode))


def _setup_is_running() -> bool:
    """Found by its `bwrap` process, which stays outside the sandbox and so cannot be hidden."""
    return any(_SETUP_OPTIONS.issubset(_arguments(pid)) for pid in psutil.pids())


def _arguments(pid: int) -> list[str]:
    with suppress(psutil.Error):
        return psutil.Process(pid).cmdline()
    return []


def is_foreign_request(method: str, headers: Mapping[str, str]) -> bool:
    """Another site may link to the UI, and that is all. Another port counts as another site.

    A host name other than loopback's may be DNS rebinding. Any port will do, for a tunnel.
    """
    host = headers.get("host", "")
    try:
        local = Host.parse(host).name in LOOPBACK_NAMES
    except ValueError:
        return True
    if not local or headers.get("origin", f"http://{host}") != f"http://{host}":
        return True
    is_link = method == "GET" and headers.get("sec-fetch-dest") == "document"
    return headers.get("sec-fetch-site", "none") not in ("none", "same-origin") and not is_link
