"""The HTTP side of one call: recording what is sent, and noticing a connection that has died.

Silence alone proves nothing, since a model may think for minutes without sending a byte. While it
may be doing so, only TCP keepalive and `timeouts.model` end the wait.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import httpx2

from activities.providers import CompletionRequest
from nightcrew.host.http_bodies import limit_body

_exchange: ContextVar["Exchange"] = ContextVar("exchange")
_SERVER_DEADLINE = 3600  # Gemini is told the client's timeout, and gives up after it.
_LONGEST_KEEPALIVE = 3600


class Exchange:
    def __init__(self, request: CompletionRequest, *, thinking: bool, opens_at_once: bool) -> None:
        self.request = request
        self.unsent: Exception | None = None
        """What `before_send` raised. The SDK would report it as a network fault."""
        self.sent = False
        self.status = 0
        self.size = 0
        """The bytes of the response so far, after decompression."""
        self._thinking = thinking
        self._owes_first_byte = opens_at_once
        self._idle: asyncio.Timeout | None = None

    @asynccontextmanager
    async def watched(self) -> AsyncIterator[None]:
        """Raises `TimeoutError` when the stream has been idle for too long."""
        _exchange.set(self)
        try:
            async with asyncio.timeout(None) as self._idle:
                yield
        finally:
            self._idle = None

    def set_thinking(self, thinking: bool) -> None:
        if thinking != self._thinking:
            self._thinking = thinking
            self.restart_clock()

    def received(self, size: int) -> None:
        self.size += size
        self._owes_first_byte = False
        self.restart_clock()

    def restart_clock(self) -> None:
        if self._idle and not self._idle.expired():
            patient = self._thinking and not self._owes_first_byte
            now = asyncio.get_running_loop().time()
            self._idle.reschedule(None if patient else now + self.request.idle_limit)

    async def trace(self, event: str, details: Mapping[str, Any]) -> None:
        """httpcore tells this of each stage of the request."""
        if event.endswith("connect_tcp.complete"):
            _keep_alive(details["return_value"].get_extra_info("socket"), self.request.idle_limit)
        elif event.endswith("receive_response_headers.started"):
            self.restart_clock()


def _keep_alive(connection: socket.socket, limit: float) -> None:
    """Has the kernel drop the connection once its peer has not answered for `limit` seconds."""
    limit = min(limit, _LONGEST_KEEPALIVE)
    quarter = max(int(limit / 4), 1)
    options = {
        "TCP_KEEPIDLE": quarter,
        "TCP_KEEPALIVE": quarter,  # The same, on macOS.
        "TCP_KEEPINTVL": quarter,
        "TCP_KEEPCNT": 3,
        "TCP_USER_TIMEOUT": 4_000 * quarter,  # For a request that is never acknowledged.
    }
    with suppress(OSError):
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in options.items():
            if hasattr(socket, name):
                connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)


class _WatchedBody(httpx2.AsyncByteStream):
    """Any byte shows life, also a ping that the SDK passes over."""

    def __init__(self, body: httpx2.AsyncByteStream, exchange: Exchange) -> None:
        self._body, self._exchange = body, exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._body:
            self._exchange.received(len(chunk))
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()


async def _on_request(outgoing: httpx2.Request) -> None:
    exchange = _exchange.get()
    request = exchange.request
    for name, value in request.headers.items():
        adds = name.lower() == "anthropic-beta" and name in outgoing.headers  # It is a list.
        outgoing.headers[name] = f"{outgoing.headers[name]},{value}" if adds else value
    outgoing.extensions["timeout"] = httpx2.Timeout(request.idle_limit, read=None).as_dict()
    outgoing.extensions["trace"] = exchange.trace
    try:
        await request.before_send(await outgoing.aread())
    except Exception as error:
        exchange.unsent = error
        raise
    exchange.sent = True
    if outgoing.url.host.endswith(".invalid"):  # It goes to a program, so there is no trace.
        exchange.restart_clock()


async def _on_response(incoming: httpx2.Response) -> None:
    exchange = _exchange.get()
    exchange.status = incoming.status_code
    await limit_body(incoming, streamed=True)
    assert isinstance(incoming.stream, httpx2.AsyncByteStream)
    incoming.stream = _WatchedBody(incoming.stream, exchange)


HOOKS: dict[str, list[Callable[..., Any]]] = {"request": [_on_request], "response": [_on_response]}
"""A client that has these works only inside `Exchange.watched`."""


def new_http_client() -> httpx2.AsyncClient:
    return httpx2.AsyncClient(
        event_hooks=HOOKS,
        limits=httpx2.Limits(max_connections=None, keepalive_expiry=2),
        timeout=_SERVER_DEADLINE,
    )


http_client = cache(new_http_client)
