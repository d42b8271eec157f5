"""The addresses where an agent could approve its own requests. No sandbox may reach them."""

from collections.abc import Iterator
from contextlib import suppress
from urllib.parse import urlsplit

import psutil

from nightcrew.core.limits.network import Host
from nightcrew.host.home import Home
from nightcrew.host.web_address import page_ports, public_url
from nightcrew.service.embedded.record import read_record

_USUAL_PORTS = {"http": 80, "https": 443, "": 7233}
_BESIDE_TEMPORAL = (10, 1000)
"""How far from Temporal's port its HTTP API and its UI lie, unless they were moved."""


def guarded_hosts(home: Home) -> set[Host]:
    """Call this for each connection: the web page may be started at any time, on any port."""
    from nightcrew.service.client import external_address

    hosts = {Host("localhost", port) for port in (*page_ports(home), *_service_ports(home))}
    if home.shared:
        hosts |= home.shared.hosts()
    if page := public_url(home):
        hosts.add(_host(page))
    if address := external_address(home):
        temporal = _host(f"//{address.rpartition('://')[2]}")
        hosts |= {Host(temporal.name, (temporal.port or 0) + by) for by in (0, *_BESIDE_TEMPORAL)}
    return hosts


def _service_ports(home: Home) -> Iterator[int]:
    if (service := read_record(home)) is None or service.supervisor is None:
        return
    yield from (service.port, service.ui_port)
    if service.server and service.server.alive:  # Its inner services choose ports of their own.
        with suppress(psutil.Error):
            sockets = psutil.Process(service.server.pid).net_connections("tcp")
            yield from (s.laddr[1] for s in sockets if s.status == psutil.CONN_LISTEN and s.laddr)


def _host(url: str) -> Host:
    parts = urlsplit(url)
    return Host(parts.hostname or "localhost", parts.port or _USUAL_PORTS[parts.scheme])
