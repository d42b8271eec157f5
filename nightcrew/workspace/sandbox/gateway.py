"""Serving the proxy and forwarded ports on a sandbox's loopback, while one command runs.

The sandbox keeps a network of its own, with no route out. Before the command starts, a few lines
of Python open listening sockets in there and hand them over. The worker accepts on those, so
no access check runs inside the sandbox.
"""

import asyncio
import os
import select
import socket
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from nightcrew.core.limits.network import LOOPBACK_NAMES, Host
from nightcrew.workspace.sandbox.backend import Access
from nightcrew.workspace.sandbox.environment import Purpose
from nightcrew.workspace.sandbox.proxy import Proxy

_PYTHON = Path(os.path.realpath(sys.executable))
INTERPRETER = (_PYTHON, Path(sys.base_prefix, "lib"), Path(sys.base_prefix, "lib").resolve())
"""What the sandbox must be able to read for those lines to run."""
_LISTEN = """
import socket, sys
channel, *ports = map(int, sys.argv[1:])
servers = [socket.create_server(("127.0.0.1", port)) for port in ports]
for port in ports:
    try:
        servers.append(socket.create_server(("::1", port), family=socket.AF_INET6))
    except OSError:
        pass
socket.send_fds(socket.socket(fileno=channel), [b"."], [server.fileno() for server in servers])
"""
_FIRST_PROXY_PORT = 61_080  # Above those that the kernel hands out.
_MOST_CONNECTIONS = 128
"""Each costs the worker two descriptors. Further ones wait."""
_MOST_LISTENERS = 253  # What Linux lets one message carry.
_DRAIN = 2.0
"""Seconds for which what a command sent just before its end is still passed on."""
_PAUSE = 0.005


@dataclass(frozen=True)
class Gateway:
    proxy: Proxy
    forward_ports: Sequence[int]

    @property
    def _forwarded(self) -> set[int]:
        """Programs go to `localhost` without asking a proxy, so such an entry is forwarded."""
        local = [host.port or 0 for host in self.proxy.allowed if host.name in LOOPBACK_NAMES]
        return {*self.forward_ports, *(port for port in local if port >= 1024)}

    @property
    def _proxy_port(self) -> int:
        return next(p for p in range(_FIRST_PROXY_PORT, 2**16) if p not in self._forwarded)

    def environment(self, port: int | None = None) -> dict[str, str]:
        if not self.proxy.allowed:
            return {}
        hosts = [host for host in self.proxy.allowed if host.port not in self._forwarded]
        own = ",".join(name for name in LOOPBACK_NAMES if all(h.name != name for h in hosts))
        url = f"http://{Host('127.0.0.1', port or self._proxy_port)}"
        env = {"http_proxy": url, "https_proxy": url, "no_proxy": own}
        return env | {k.upper(): v for k, v in env.items()} | {"NODE_USE_ENV_PROXY": "1"}

    @contextmanager
    def open(self) -> Iterator[tuple[list[str], int]]:
        """The command that the sandbox must run first, and the descriptor that it needs."""
        ports = [*self._forwarded, *([self._proxy_port] if self.proxy.allowed else [])]
        with self._serving() as channel:
            arguments = map(str, [channel.fileno(), *ports])
            yield [str(_PYTHON), "-IS", "-c", _LISTEN, *arguments], channel.fileno()

    @contextmanager
    def open_on_host(self) -> Iterator[dict[str, str]]:
        """The variables for a sandbox that shares the host's loopback, and needs no forwarding."""
        with socket.create_server(("127.0.0.1", 0)) as listener, self._serving() as channel:
            socket.send_fds(channel, [b"."], [listener.fileno()])
            yield self.environment(listener.getsockname()[1])

    @contextmanager
    def _serving(self) -> Iterator[socket.socket]:
        ours, theirs = socket.socketpair()
        with ours, theirs:
            thread = threading.Thread(target=asyncio.run, args=[self._serve(ours)], daemon=True)
            thread.start()
            try:
                yield theirs
            finally:
                theirs.shutdown(socket.SHUT_WR)
                thread.join()

    async def _serve(self, channel: socket.socket) -> None:
        """The channel brings the listeners, and ends when the command has."""
        await _readable(channel)
        answering: set[asyncio.Task[None]] = set()
        with ExitStack() as stack:
            descriptors = socket.recv_fds(channel, 1, _MOST_LISTENERS)[1]
            listeners = [stack.enter_context(socket.socket(fileno=fd)) for fd in descriptors]
            accepting = [asyncio.create_task(self._accept(each, answering)) for each in listeners]
            await _readable(channel)
            for _ in range(int(_DRAIN / _PAUSE)):
                if not answering and not any(map(_has_pending, listeners)):
                    break
                await asyncio.sleep(_PAUSE)
            for task in [*accepting, *answering]:
                task.cancel()
            await asyncio.gather(*accepting, *answering, return_exceptions=True)

    async def _accept(self, listener: socket.socket, answering: set[asyncio.Task[None]]) -> None:
        listener.setblocking(False)
        while True:
            await _readable(listener)
            if len(answering) < _MOST_CONNECTIONS:
                with suppress(OSError):
                    connection, port = listener.accept()[0], listener.getsockname()[1]
                    answering.add(task := asyncio.create_task(self._answer(connection, port)))
                    task.add_done_callback(answering.discard)
                    continue
            await asyncio.sleep(_PAUSE)

    async def _answer(self, connection: socket.socket, port: int) -> None:
        with suppress(OSError):
            client = await asyncio.open_connection(sock=connection)
            with closing(client[1]):
                if port in self._forwarded:
                    await self.proxy.forward(port, client)
                else:
                    await self.proxy.serve(client)


def gateway_for(access: Access, purpose: Purpose) -> Gateway | None:
    hosts, ports = access.settings.allow_hosts, access.settings.forward_ports
    if purpose in ("setup", "file tool") or not (hosts or ports):
        return None
    return Gateway(Proxy(list(map(Host.parse, hosts)), access.guarded, access.variables), ports)


async def _readable(source: socket.socket) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(source, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(source)


def _has_pending(listener: socket.socket) -> bool:
    poll = select.poll()
    poll.register(listener, select.POLLIN)
    return bool(poll.poll(0))
