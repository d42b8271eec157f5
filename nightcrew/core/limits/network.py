"""Which hosts a sandbox may reach."""

import ipaddress
import re
from collections.abc import Iterable
from dataclasses import dataclass

LOOPBACK_NAMES = ("localhost", "127.0.0.1", "::1")
_ENTRY = re.compile(r"(\[[0-9a-f:.]+\]|(?:\*\.)?[a-z0-9_-]+(?:\.[a-z0-9_-]+)*)\.?(?::(\d{1,5}))?")


@dataclass(frozen=True)
class Host:
    name: str
    """With `*.` first, it stands for every name under the rest."""
    port: int | None = None

    @classmethod
    def parse(cls, text: str) -> "Host":
        found = _ENTRY.fullmatch(text.lower())
        if not found or (found[2] and not 0 < int(found[2]) < 2**16):
            raise ValueError(
                "must be a host with no scheme or path, such as "
                '"example.com", "*.example.com" or "example.com:8443"'
            )
        return cls(found[1].strip("[]"), int(found[2]) if found[2] else None)

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name

    @property
    def is_address(self) -> bool:
        """Or a name that stands for one on this machine."""
        last = self.name.rpartition(".")[2]
        return ":" in self.name or last == "localhost" or last[0].isdigit()

    def covers(self, other: "Host") -> bool:
        under = self.name.startswith("*.") and other.name.endswith(self.name[1:])
        return (under or self.name == other.name) and self.port in (None, other.port)


def plain_address(address: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address:
    parsed = ipaddress.ip_address(address.partition("%")[0])
    return getattr(parsed, "ipv4_mapped", None) or parsed


def is_loopback(address: str) -> bool:
    return plain_address(address).is_loopback or plain_address(address).is_unspecified


def may_lead_to(allowed: Iterable[Host], wanted: Host, address: str) -> bool:
    """Whoever runs a name's DNS can point it at a local address, so that needs an exact entry."""
    names = {entry.name for entry in allowed if entry.covers(wanted)}
    if plain_address(address).is_link_local:
        return address in names
    return wanted.name in names if is_loopback(address) else bool(names)
