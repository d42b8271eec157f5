"""Whose a TCP connection on loopback is. Only Linux tells."""

import os
import socket
from contextlib import suppress
from pathlib import Path

import psutil

_TABLES = {"/proc/net/tcp": b"", "/proc/net/tcp6": bytes(10) + b"\xff\xff"}
"""Each table of sockets, and the prefix that an IPv4 address has in it."""


def owners_socket(caller: socket.socket) -> int | None:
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


def is_held_outside_sandboxes(inode: int) -> bool:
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
