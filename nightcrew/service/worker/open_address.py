"""Refusing a Temporal server of the user's own that agents could reach and command."""

import os
from ipaddress import ip_address
from socket import getaddrinfo
from urllib.parse import urlsplit

from temporalio.service import ConnectConfig, TLSConfig

from nightcrew.core.errors import BadInput

ALLOW = "NIGHTCREW_ALLOW_OPEN_TEMPORAL"


def check_not_open(config: ConnectConfig) -> None:
    """For a sandbox that can close only the ports that it knows. A server has random ones too."""
    certificate = isinstance(config.tls, TLSConfig) and config.tls.client_cert
    if config.api_key or certificate or os.environ.get(ALLOW) == "1":
        return
    host = urlsplit(f"//{config.target_host.rpartition('://')[2]}").hostname
    addresses = (ip_address(found[4][0]) for found in getaddrinfo(host, None))
    if any(address.is_loopback or address.is_unspecified for address in addresses):
        raise BadInput(
            f"Temporal at {config.target_host} takes no API key or client certificate, and on "
            "macOS agents may reach its other ports, to approve their work or run commands as "
            "you. Unset TEMPORAL_ADDRESS to use the embedded server, or give yours access "
            f"control. To accept the risk, set {ALLOW}=1."
        )
