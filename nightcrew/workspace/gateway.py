"""Answering on a sandbox's loopback from outside it, for the length of one command.

The sandbox keeps a network of its own, with no route out. Before the command starts, a few lines
of Python open listening sockets in there and hand them over. The worker accepts on those, so
nothing that decides runs where the agent does.
"""

import asyncio
import os
import socket
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from nightcrew.core.hosts import LOOPBACK_NAMES, Host
from nightcrew.workspace.proxy import Proxy

_PYTHON = Path(os.path.realpath(sys.executable))
INTERPRETER = (_PYTHON, Path(sys.base_prefix, "lib"), Path(sys.base_prefix, "lib").resolve())
"""What the sandbox must be shown for those lines to run."""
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
"""Each costs the worker two descriptors. More wait their turn."""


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

    def environment(self) -> dict[str, str]:
        if not self.proxy.allowed:
            return {}
        hosts = [host for host in self.proxy.allowed if host.port not in self._forwarded]
        own = ",".join(name for name in LOOPBACK_NAMES if all(h.name != name for h in hosts))
        url = f"http://{Host('127.0.0.1', self._proxy_port)}"
        env = {"http_proxy": url, "https_proxy": url, "no_proxy": own}
        return env | {k.upper(): v for k, v in env.items()} | {"NODE_USE_ENV_PROXY": "1"}

    @contextmanager
    def open(self) -> Iterator[tuple[list[str], int]]:
        """The command that the sandbox must run first, and the descriptor that it needs."""
        ports = [*self._forwarded, *([self._proxy_port] if self.proxy.allowed else [])]
        ours, theirs = socket.socketpair()
        with ours, theirs, closing(asyncio.new_event_loop()) as loop:
            serving = loop.create_task(self._serve(ours))
            thread = threading.Thread(target=_run_out, args=(loop, serving), daemon=True)
            thread.start()
            try:
                arguments = map(str, [theirs.fileno(), *ports])
                yield [str(_PYTHON), "-IS", "-c", _LISTEN, *arguments], theirs.fileno()
            finally:
                loop.call_soon_threadsafe(serving.cancel)
                thread.join()

    async def _serve(self, channel: socket.socket) -> None:
        loop, handed = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(channel, handed.set)
        await handed.wait()
        loop.remove_reader(channel)
        room = asyncio.Semaphore(_MOST_CONNECTIONS)
        with ExitStack() as stack:
            descriptors = socket.recv_fds(channel, 1, 250)[1]
            listeners = [stack.enter_context(socket.socket(fileno=fd)) for fd in descriptors]
            async with asyncio.TaskGroup() as tasks:
                for listener in listeners:
                    tasks.create_task(self._accept(listener, room, tasks))

    async def _accept(
        self, listener: socket.socket, room: asyncio.Semaphore, tasks: asyncio.TaskGroup
    ) -> None:
        listener.setblocking(False)
        while True:
            connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            try:
                await room.acquire()
            except asyncio.CancelledError:
                connection.close()
                raise
            answering = tasks.create_task(self._answer(connection, listener.getsockname()[1]))
            answering.add_done_callback(lambda _: room.release())

    async def _answer(self, connection: socket.socket, port: int) -> None:
        with suppress(OSError):
            client = await asyncio.open_connection(sock=connection)
            with closing(client[1]):
                if port in self._forwarded:
                    await self.proxy.forward(port, client)
                else:
                    await self.proxy.serve(client)


def _run_out(loop: asyncio.AbstractEventLoop, serving: asyncio.Task[None]) -> None:
    with suppress(asyncio.CancelledError):
        loop.run_until_complete(serving)
    loop.run_until_complete(asyncio.sleep(0))  # Closed connections let go on the next turn.
