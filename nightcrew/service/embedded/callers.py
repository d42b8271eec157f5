"""Which callers the relay admits: the owner's programs, but not `setup` or other web sites."""

import os
import socket
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from nightcrew.core.limits.network import LOOPBACK_NAMES, Host

_TABLES = {"/proc/net/tcp": b"", "/proc/net/tcp6": bytes(10) + b"\xff\xff"}
"""Each table of sockets, and the prefix that an IPv4 address has in it."""
_READS = 3  # A table that changes while it is read may skip a row.
_SETUP_OPTIONS = {"--as-pid-1", "--share-net", "--new-session"}


def is_owner(caller: socket.socket) -> bool:
    """Only Linux tells whose a TCP connection is.

    `setup` runs as the owner on the host's network, and could hide which sockets it holds. So while
    one runs, a caller must be seen to be outside it. That is not asked at other times, since an ssh
    tunnel or a browser in a sandbox of its own cannot show it.
    """
    if sys.platform != "linux":
        return True
    in_setup = _setup_is_running()  # First: a `setup` that has ended has closed its sockets.
    inode = next(filter(None, (_owners_socket(caller) for _ in range(_READS))), None)
    caller.getpeername()  # It raises after a reset, when the row may be a later connection's.
    return inode is not None and (not in_setup or _is_held_outside_sandboxes(inode))


def _owners_socket(caller: socket.socket) -> int | None:
    """The inode of the other end, if that is open and the owner's."""
    for table, prefix in _TABLES.items():
        ends = [_as_listed(prefix, *end) for end in (caller.getpeername(), caller.getsockname())]
        with suppress(FileNotFoundError), Path(table).open() as rows:  # IPv6 may be off.
            for _, local, remote, _, _, _, _, uid, _, inode, *_ in map(str.split, rows):
                # A socket that has been closed is listed as root's, with no inode.
                if [local, remote] == ends and int(uid) == os.geteuid() and int(inode):
                    return int(inode)
    return None


def _as_listed(prefix: bytes, address: str, port: int) -> str:
    words = memoryview(prefix + socket.inet_aton(address)).cast("I")
    return "".join(f"{word:08X}" for word in words) + f":{port:04X}"


def _setup_is_running() -> bool:
    """Found by its `bwrap` process, which stays outside the sandbox and so cannot be hidden."""
    return any(_SETUP_OPTIONS.issubset(_arguments(pid)) for pid in psutil.pids())


def _arguments(pid: int) -> list[str]:
    with suppress(psutil.Error):
        return psutil.Process(pid).cmdline()
    return []


def _is_held_outside_sandboxes(inode: int) -> bool:
    """A sandbox has a process namespace of its own, which nothing in it can leave."""
    ours, wanted = Path("/proc/self/ns/pid").readlink(), Path(f"socket:[{inode}]")
    for pid in reversed(psutil.pids()):
        with suppress(OSError):
            if Path(f"/proc/{pid}/ns/pid").readlink() == ours:
                for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                    with suppress(OSError):
                        if descriptor.readlink() == wanted:
                            return True
    return False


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
