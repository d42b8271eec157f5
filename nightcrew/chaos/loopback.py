"""Serving HTTP on loopback, for the stand-ins of chaos and of the tests."""

import json
import socket
import ssl
import subprocess
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import ClassVar

Http = BaseHTTPRequestHandler


@dataclass
class Answer:
    status: int
    body: object = None
    """Sent as JSON, unless it is bytes."""
    headers: Mapping[str, object] = field(default_factory=dict)


HANG_UP = Answer(0)


class Listener:
    """Calls `respond(http)` for each request."""

    _used: ClassVar[set[int]] = set()

    def __init__(self, respond: Callable[[Http], object]) -> None:
        class Handler(Http):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

            def handle(self) -> None:
                with suppress(ConnectionError, ssl.SSLError):  # The caller was killed.
                    super().handle()

            def handle_any(self) -> None:
                self.close_connection = True  # Unless `send` gives it an answer.
                respond(self)

            do_GET = do_POST = do_PATCH = do_PUT = do_DELETE = do_CONNECT = handle_any

            def log_message(self, format: str, *args: object) -> None:
                pass

        # A forge's client remembers answers and rate limits by address, so no port serves twice.
        while (server := ThreadingHTTPServer(("127.0.0.1", 0), Handler)).server_port in self._used:
            server.server_close()
        self._server = server
        self._used.add(server.server_port)
        self.origin = f"http://127.0.0.1:{server.server_port}"
        self._open = True
        self._thread = threading.Thread(target=self._listen, daemon=True)
        self._thread.start()

    def _listen(self) -> None:
        while self._open:
            self._server.handle_request()

    def close(self) -> None:
        self._open = False
        with suppress(OSError):  # Wakes it, where `shutdown` would wait for a poll.
            socket.create_connection(("127.0.0.1", self._server.server_port)).close()
        self._thread.join()
        self._server.server_close()


def read_body(http: Http) -> bytes:
    body = http.rfile.read(length := int(http.headers["Content-Length"] or 0))
    if len(body) < length:
        raise ConnectionAbortedError
    return body


def send(http: Http, answer: Answer) -> None:
    if answer is HANG_UP:
        return
    content = answer.body if isinstance(answer.body, bytes) else json.dumps(answer.body).encode()
    http.send_response(answer.status)
    for name, value in {"Content-Length": len(content), **answer.headers}.items():
        http.send_header(name, str(value))
    http.end_headers()
    if content:
        http.wfile.write(content)
    http.close_connection = False


def certificate(folder: Path, names: Iterable[str]) -> tuple[Path, Path]:
    """Signed by itself, and good for both ends. Returns its path and its key's."""
    folder.mkdir()
    cert, key = folder / "cert.pem", folder / "key.pem"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=stand-in"
    hosts = ",".join(f"DNS:{name}" for name in names)
    extensions = ["-addext", f"subjectAltName={hosts}", "-addext", "basicConstraints=CA:FALSE"]
    command = ["openssl", *request.split(), *extensions, "-out", str(cert), "-keyout", str(key)]
    subprocess.run(command, check=True, capture_output=True)
    return cert, key


class Proxy:
    """An HTTPS proxy that passes nothing on, and has these hosts answered here."""

    def __init__(self, folder: Path, hosts: Iterable[str]) -> None:
        self._hosts = tuple(hosts)
        self._cert, key = certificate(folder, self._hosts)
        self._context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        self._context.load_cert_chain(self._cert, key)

    def env(self, origin: str) -> dict[str, str]:
        """What leads a client to the server at `origin`, which gives each CONNECT to `tunnel`."""
        env = {"HTTPS_PROXY": origin, "https_proxy": origin, "SSL_CERT_FILE": str(self._cert)}
        return env | dict.fromkeys(["NO_PROXY", "no_proxy"], "127.0.0.1,localhost")

    def tunnel(self, http: Http, site: type[Http]) -> None:
        http.send_response(200 if http.path.removesuffix(":443") in self._hosts else 403)
        http.end_headers()
        with self._context.wrap_socket(http.connection.dup(), server_side=True) as inner:
            site(inner, http.client_address, http.server)
