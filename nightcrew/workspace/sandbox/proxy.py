"""The way out of a sandbox: an HTTP proxy for `allow_hosts`, and a relay for `forward_ports`."""

import asyncio
import base64
import socket
import urllib.request
from collections.abc import Callable, Collection, Mapping
from contextlib import closing, suppress
from dataclasses import dataclass, field
from urllib.parse import SplitResult, unquote, urlsplit

import h11
import psutil

from nightcrew.core.limits.network import Host, is_loopback, may_lead_to, plain_address

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]
Guarded = Callable[[], Collection[Host]]
"""Where Temporal and the dashboard listen now. `localhost` is any address of this machine."""

_CHUNK = 2**16
_CONNECT_WAIT = 30
_MOST_REMARKS = 10
_OUR_HEADERS = (b"host", b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")


class _Refused(Exception):
    def __init__(self, status: int, why: str) -> None:
        self.status, self.why = status, why


@dataclass
class Proxy:
    allowed: Collection[Host]
    guarded: Guarded
    variables: Mapping[str, str] = field(repr=False)
    """The user's environment, which may name a proxy of its own."""
    remarks: list[str] = field(default_factory=list)
    """Why connections failed. Few programs show what a proxy tells them."""

    async def forward(self, port: int, client: Stream) -> None:
        wanted = Host("localhost", port)
        try:
            await self._check_unguarded(wanted, addresses := ["127.0.0.1", "::1"])
            server = await _connect(wanted, addresses)
        except _Refused as refused:
            self._note(refused)
        else:
            await _splice(client, server)

    async def serve(self, client: Stream) -> None:
        """One request for each connection, so that each is checked against the allowed hosts."""
        parser = h11.Connection(h11.SERVER)
        try:
            if isinstance(request := await _next_event(parser, client), h11.Request):
                handle = self._tunnel if request.method == b"CONNECT" else self._pass_on
                await handle(request, parser, client)
        except (h11.ProtocolError, ValueError):
            _answer(client, _Refused(400, "The sandbox's proxy cannot read this request."))
        except _Refused as refused:
            self._note(refused)
            _answer(client, refused)

    async def _tunnel(self, request: h11.Request, parser: h11.Connection, client: Stream) -> None:
        wanted = Host.parse(request.target.decode())
        wanted = Host(wanted.name, wanted.port or 443)
        server, upstream = await self._reach(wanted, "https")
        with closing(server[1]):
            if upstream:
                await _ask_for_tunnel(server, upstream, wanted)
            client[1].write(b"HTTP/1.1 200 Connected\r\n\r\n")
            server[1].write(parser.trailing_data[0])
            await _splice(client, server)

    async def _pass_on(self, request: h11.Request, parser: h11.Connection, client: Stream) -> None:
        url = urlsplit(request.target.decode())
        if url.scheme != "http":
            raise ValueError(url.scheme)
        named = Host.parse(url.netloc.rpartition("@")[2])
        server, upstream = await self._reach(Host(named.name, named.port or 80), "http")
        path = (url.path or "/") + (f"?{url.query}" if url.query else "")
        headers = [(b"Host", str(named).encode()), (b"Connection", b"close"), *_login(upstream)]
        headers += [pair for pair in request.headers if pair[0] not in _OUR_HEADERS]
        target = f"http://{named}{path}" if upstream else path
        sender = h11.Connection(h11.CLIENT)
        with closing(server[1]):
            answering = asyncio.create_task(_copy(server, client))
            try:
                event: object = h11.Request(method=request.method, target=target, headers=headers)
                while isinstance(event, h11.Request | h11.Data | h11.EndOfMessage):
                    server[1].write(sender.send(event) or b"")
                    await server[1].drain()
                    if isinstance(event, h11.EndOfMessage):
                        await answering
                        return
                    event = await _next_event(parser, client)
            finally:
                answering.cancel()

    async def _reach(self, wanted: Host, scheme: str) -> tuple[Stream, SplitResult | None]:
        """A connection to the host, or else to the user's proxy, which is then returned too."""
        if not any(entry.covers(wanted) for entry in self.allowed):
            names = ", ".join(map(str, self.allowed))
            raise _Refused(403, f"{wanted} is not in sandbox.allow_hosts, which lists: {names}.")
        addresses = await _resolve(wanted.name)  # Once, so that what is checked is what is used.
        await self._check_unguarded(wanted, addresses)
        for address in addresses:
            if not may_lead_to(self.allowed, wanted, address):
                raise _Refused(403, f"{wanted} leads to {address}, which is not allowed.")
        if any(map(is_loopback, addresses)) or not (upstream := self._upstream(wanted, scheme)):
            return await _connect(wanted, addresses), None
        if upstream.scheme not in ("http", "https"):
            raise _Refused(502, f"The host's {scheme}_proxy is not an HTTP proxy.")
        secure = upstream.scheme == "https"
        proxy = Host(upstream.hostname or "", upstream.port or (443 if secure else 80))
        return await _connect(proxy, [proxy.name], secure), upstream

    def _upstream(self, wanted: Host, scheme: str) -> SplitResult | None:
        url, exempt = (
            self.variables.get(name) or self.variables.get(name.upper(), "")
            for name in (f"{scheme}_proxy", "no_proxy")
        )
        bypass = urllib.request.proxy_bypass_environment  # type: ignore[attr-defined]
        if not url or bypass(str(wanted), {"no": exempt}):
            return None
        return urlsplit(url if "://" in url else f"http://{url}")

    async def _check_unguarded(self, wanted: Host, addresses: Collection[str]) -> None:
        for place in await asyncio.to_thread(self.guarded):
            if place.port != wanted.port:
                continue
            theirs, ours = _machines(await _resolve(place.name)), _machines(addresses)
            if place.name == wanted.name or theirs & ours:
                raise _Refused(403, f"{wanted} is nightcrew's own, and never within reach.")

    def _note(self, refused: _Refused) -> None:
        if refused.why not in self.remarks and len(self.remarks) < _MOST_REMARKS:
            self.remarks.append(refused.why)


def _machines(addresses: Collection[str]) -> set[str]:
    """These addresses, with all that are this machine's own taken as one."""
    own = {
        plain_address(found.address)
        for interface in psutil.net_if_addrs().values()
        for found in interface
        if found.family in (socket.AF_INET, socket.AF_INET6)
    }
    return {
        "here" if is_loopback(each) or plain_address(each) in own else str(plain_address(each))
        for each in addresses
    }


async def _resolve(name: str) -> list[str]:
    with suppress(OSError, UnicodeError):
        found = await asyncio.get_running_loop().getaddrinfo(name, None, type=socket.SOCK_STREAM)
        return list(dict.fromkeys(str(address[0]) for *_, address in found))
    return []


async def _connect(host: Host, addresses: Collection[str], secure: bool = False) -> Stream:
    reasons = []
    for address in addresses:
        try:
            connecting = asyncio.open_connection(address, host.port, ssl=secure or None)
            return await asyncio.wait_for(connecting, _CONNECT_WAIT)
        except OSError as error:
            refused = isinstance(error, ConnectionRefusedError)
            reasons.append("nothing listens there" if refused else str(error) or "it is silent")
    why = reasons[0] if reasons else "its name is unknown"
    raise _Refused(502, f"The host machine cannot reach {host}: {why}.")


def _login(upstream: SplitResult | None) -> list[tuple[bytes, bytes]]:
    if not upstream or not upstream.username:
        return []
    login = unquote(f"{upstream.username}:{upstream.password or ''}").encode()
    return [(b"Proxy-Authorization", b"Basic " + base64.b64encode(login))]


async def _ask_for_tunnel(server: Stream, upstream: SplitResult, wanted: Host) -> None:
    headers = [(b"Host", str(wanted).encode()), *_login(upstream)]
    request = h11.Request(method="CONNECT", target=str(wanted), headers=headers)
    server[1].write(h11.Connection(h11.CLIENT).send(request) or b"")
    status = "nothing"
    with suppress(EOFError, IndexError, asyncio.LimitOverrunError):
        status = (await server[0].readuntil(b"\r\n\r\n")).split()[1].decode(errors="replace")
    if status != "200":
        raise _Refused(502, f"The host's own proxy answered {status[:20]} for {wanted}.")


async def _next_event(parser: h11.Connection, client: Stream) -> object:
    while (event := parser.next_event()) is h11.NEED_DATA:
        parser.receive_data(await client[0].read(_CHUNK))
    return event


def _answer(client: Stream, refused: _Refused) -> None:
    body = f"{refused.why}\n".encode()
    head = f"HTTP/1.1 {refused.status} Not reachable from the sandbox\r\nConnection: close\r\n"
    client[1].write(f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body)


async def _splice(client: Stream, server: Stream) -> None:
    with closing(server[1]):
        await asyncio.gather(_copy(client, server), _copy(server, client))


async def _copy(source: Stream, sink: Stream) -> None:
    try:
        while chunk := await source[0].read(_CHUNK):
            sink[1].write(chunk)
            await sink[1].drain()
        if sink[1].can_write_eof():
            sink[1].write_eof()
    except OSError:
        sink[1].close()
