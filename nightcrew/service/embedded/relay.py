"""The only way to the embedded server, which has no authentication of its own.

The server runs in a network namespace that holds nothing else. The relay stays outside, listens on
loopback and on a unix socket, and joins each caller that it admits to a connection which
`service.embedded.server` has opened inside. When any of them dies, the others end. Where
there can be no such namespace, the server is open, and the owner comes in through `signer`.

Its arguments are `PORT UI_PORT TEMPORAL FOLDER [BWRAP...]`, and it runs in the folder for the unix
socket. Like `server`, it imports little, since each start waits for that.
"""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import h11

from nightcrew.host.python import module_command
from nightcrew.service.embedded.callers import is_foreign_request, is_owner
from nightcrew.service.embedded.server import GRPC, UI
from nightcrew.service.embedded.signatures import Key

SOCKET, SIGNING_SOCKET = "temporal", "signer"
_CHUNK = 2**16
_LINGER = 1.0

Pump = Callable[[socket.socket, socket.socket], None]


class Relay:
    def __init__(self, channel: socket.socket) -> None:
        self._channel, self._lock = channel, threading.Lock()

    def serve_port(self, target: bytes, caller: socket.socket) -> None:
        if not is_owner(caller):
            return _refuse(caller, "This Temporal server answers only the user who started it.")
        caller.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return self._join(caller, target, _pump_requests if target == UI else _pump)

    def serve_socket(self, caller: socket.socket) -> None:
        """Only the owner can open it. Temporal's SDK takes a unix socket only as a proxy."""
        if _accept_tunnel(caller):
            self._join(caller, GRPC, _pump)

    def _join(self, caller: socket.socket, target: bytes, pump: Pump) -> None:
        with self._lock:
            self._channel.sendall(target)
            descriptors = socket.recv_fds(self._channel, 1, 1)[1]
        if not descriptors:
            return
        with socket.socket(fileno=descriptors[0]) as server:
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(target=_forward, args=[_pump, server, caller], daemon=True)
            replies.start()
            _forward(pump, caller, server)
            replies.join()


def _accept_tunnel(caller: socket.socket) -> bool:
    if asked := isinstance(_next_event(h11.Connection(h11.SERVER), caller), h11.Request):
        caller.sendall(b"HTTP/1.1 200 Connected\r\n\r\n")
    return asked


def _signer(key: Key) -> Callable[[socket.socket], None]:
    from nightcrew.service.embedded import signer  # Now, since the CLI does not wait for long.

    def serve(caller: socket.socket) -> None:
        """The `temporal` CLI speaks HTTP/2 at once, and the SDK first asks with CONNECT."""
        if caller.recv(1, socket.MSG_PEEK) != b"C" or _accept_tunnel(caller):
            signer.serve(caller, key, Path(SOCKET).absolute())

    return serve


def _forward(pump: Pump, source: socket.socket, sink: socket.socket) -> None:
    """The end of one direction is passed on. A failure ends the other direction too."""
    try:
        pump(source, sink)
        sink.shutdown(socket.SHUT_WR)
    except (OSError, h11.ProtocolError):
        for end in (source, sink):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)


def _pump(source: socket.socket, sink: socket.socket) -> None:
    while chunk := source.recv(_CHUNK):
        sink.sendall(chunk)


def _pump_requests(browser: socket.socket, ui: socket.socket) -> None:
    """Each is checked, since a browser uses one connection for the requests of many pages."""
    unread = b""
    while True:
        parser, sender = h11.Connection(h11.SERVER), h11.Connection(h11.CLIENT)
        if unread:
            parser.receive_data(unread)
        if not isinstance(request := _next_event(parser, browser), h11.Request):
            return None
        headers = {name.decode(): value.decode("latin-1") for name, value in request.headers}
        if is_foreign_request(request.method.decode(), headers):
            return _refuse(browser, "Temporal's web UI answers only its own pages, on localhost.")
        ui.sendall(sender.send(request) or b"")
        while isinstance(event := _next_event(parser, browser), h11.Data):
            ui.sendall(sender.send(event) or b"")
        ui.sendall(sender.send(h11.EndOfMessage()) or b"")
        unread = parser.trailing_data[0]


def _next_event(parser: h11.Connection, source: socket.socket) -> object:
    while (event := parser.next_event()) is h11.NEED_DATA:
        parser.receive_data(source.recv(_CHUNK))
    return event


def _refuse(caller: socket.socket, why: str) -> None:
    head = f"HTTP/1.1 403 Forbidden\r\nConnection: close\r\nContent-Length: {len(why) + 1}\r\n"
    caller.sendall(f"{head}Content-Type: text/plain\r\n\r\n{why}\n".encode())
    caller.shutdown(socket.SHUT_WR)
    # To close with bytes unread would reset the connection, and the answer could be lost.
    caller.settimeout(_LINGER)
    deadline = time.monotonic() + _LINGER
    while time.monotonic() < deadline and caller.recv(_CHUNK):
        pass


def _accept(listener: socket.socket, serve: Callable[[socket.socket], None]) -> None:
    def answer(caller: socket.socket) -> None:
        with caller, suppress(OSError, h11.ProtocolError):
            serve(caller)

    while True:
        try:
            threading.Thread(target=answer, args=[listener.accept()[0]], daemon=True).start()
        except (OSError, RuntimeError):  # Out of descriptors or of threads, which may pass.
            time.sleep(0.1)


def main() -> None:
    port, ui_port, temporal, folder, *isolation = sys.argv[1:]
    ours, theirs = socket.socketpair()
    relay = Relay(ours)
    for name in (SOCKET, SIGNING_SOCKET):
        Path(name).unlink(missing_ok=True)
    listeners: dict[socket.socket, Callable[[socket.socket], None]] = {
        socket.create_server(SOCKET, family=socket.AF_UNIX): relay.serve_socket,
        socket.create_server(("127.0.0.1", int(port))): partial(relay.serve_port, GRPC),
        socket.create_server(("127.0.0.1", int(ui_port))): partial(relay.serve_port, UI),
    }
    if key := Key.read(Path.cwd()):
        listeners[socket.create_server(SIGNING_SOCKET, family=socket.AF_UNIX)] = _signer(key)
    inside = module_command("nightcrew.service.embedded.server", temporal, str(theirs.fileno()))
    with theirs:
        server = subprocess.Popen([*isolation, *inside], cwd=folder, pass_fds=[theirs.fileno()])
    for listener, serve in listeners.items():
        threading.Thread(target=_accept, args=[listener, serve], daemon=True).start()
    server.wait()
    os._exit(1)


if __name__ == "__main__":
    main()
