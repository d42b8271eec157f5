"""Binding a port, and serving the page on it with uvicorn."""

import errno
import ipaddress
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import uvicorn

from nightcrew.core.errors import Unavailable
from nightcrew.core.text import one_line
from nightcrew.host.home import Home
from nightcrew.host.web_address import public_url, serving
from nightcrew.service.session import login
from nightcrew.web.app import create_app
from nightcrew.web.auth import Auth
from nightcrew.web.tokens import new_person

USUAL_PORT = 7244


@dataclass(frozen=True)
class Site:
    server: uvicorn.Server
    listener: socket.socket
    token: str

    @property
    def url(self) -> str:
        host, port, *_ = self.listener.getsockname()
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    @property
    def local(self) -> bool:
        return ipaddress.ip_address(self.listener.getsockname()[0]).is_loopback

    def serve(self) -> None:
        self.server.run([self.listener])


@contextmanager
def open_site(home: Home, host: str, port: int | None) -> Iterator[Site]:
    """The port accepts connections at once. They are answered after `Site.serve` is called."""
    owner, token = new_person(login())
    config = uvicorn.Config(
        create_app(Auth(home, owner, host)),
        log_level="warning",
        access_log=False,  # The sign-in link holds a token.
        server_header=False,
        ws="none",
        timeout_graceful_shutdown=3,
    )
    with _bind(home, host, port) as listener, serving(home, listener.getsockname()[1]):
        listener.listen()
        yield Site(uvicorn.Server(config), listener, token)


def _bind(home: Home, host: str, port: int | None) -> socket.socket:
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    wanted = USUAL_PORT if port is None else port
    try:
        listener.bind((host, wanted))
    except (OSError, TypeError, UnicodeError) as error:
        listener.close()
        taken = getattr(error, "errno", None) == errno.EADDRINUSE
        if taken and port is None and not public_url(home):  # A proxy needs a fixed port.
            return _bind(home, host, 0)
        why = getattr(error, "strerror", error)
        raise Unavailable(
            f"Cannot serve on {one_line(host)}, port {wanted}: {why}. "
            f"Give another {'--port' if taken else '--host or --port'}."
        ) from None
    return listener
