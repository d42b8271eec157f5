"""The dashboard's ports and public URL, which are kept in the home for other processes to read."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager

from nightcrew.core.errors import BadInput
from nightcrew.core.text import one_line
from nightcrew.host.files import locked, try_lock, write_atomically
from nightcrew.host.home import Home

_ORIGIN = re.compile(r"(https?)://([a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::(\d{1,5}))?/?", re.ASCII)
_USUAL_PORTS = {"http": 80, "https": 443}


@contextmanager
def serving(home: Home, port: int) -> Iterator[None]:
    """Have `page_ports` name this port until the block, or the process, ends."""
    claim = home.folder("web") / f"{port}.{os.getpid()}.port"
    with locked(claim):
        try:
            yield
        finally:
            claim.unlink(missing_ok=True)


def page_ports(home: Home) -> set[int]:
    """The ports on which this home's page is served now."""
    ports = set()
    for claim in home.folder("web").glob("*.port"):
        if (descriptor := try_lock(claim)) is None:
            ports.add(int(claim.name.partition(".")[0]))
        else:
            os.close(descriptor)
    return ports


def public_url(home: Home) -> str | None:
    try:
        return (home.folder("web") / "url").read_text().strip() or None
    except FileNotFoundError:
        return None


def set_public_url(home: Home, url: str | None) -> None:
    write_atomically(home.folder("web") / "url", "" if url is None else _origin(url))


def _origin(url: str) -> str:
    """`url` as a browser writes it in an `Origin` header."""
    found = _ORIGIN.fullmatch(url.strip().lower())
    if not found or (found[3] and not 0 < int(found[3]) < 2**16):
        raise BadInput(
            f"`{one_line(url)}` cannot be the public URL. Give a scheme and a host, with a port if "
            "need be and no path, such as https://crew.example.com."
        )
    scheme, host, port = found.groups()
    usual = port is None or int(port) == _USUAL_PORTS[scheme]
    return f"{scheme}://{host}" if usual else f"{scheme}://{host}:{int(port)}"
