"""Finding ports on loopback that nobody listens on."""

import random
import socket


def free_ports(*wanted: int) -> list[int]:
    """The wanted ports, with a free one in place of each that is taken or is 0."""
    chosen: list[int] = []
    for port in wanted:
        while not port or port in chosen or not _is_free(port):
            port = random.randrange(20_000, 32_000)  # Below the ports that the kernel hands out.
        chosen.append(port)
    return chosen


def _is_free(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
