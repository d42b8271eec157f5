"""The worker's options. Each is a variable, and a flag that sets the variable."""

import argparse
import os
import socket
import sys
from dataclasses import dataclass

from nightcrew.core.errors import BadInput
from nightcrew.core.text import one_line

HELP = {
    "limits": "What runs may ask for. Default: anything.",
    "health": "Answer health checks at /health. The host defaults to 127.0.0.1.",
    "metrics": "Serve Temporal's metrics to Prometheus at /metrics.",
    "log-format": "`json` or `text`. Default: json, but text on a terminal.",
}
_METAVARS = {"limits": "FILE", "log-format": "FORMAT"}


@dataclass(frozen=True)
class Address:
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def variable(option: str) -> str:
    return f"NIGHTCREW_{option.upper().replace('-', '_')}"


def metavar(option: str) -> str:
    return _METAVARS.get(option, "[HOST:]PORT")


def take_flags(description: str | None) -> str | None:
    """Returns the embedded server's address, if its supervisor started this worker."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--embedded", help=argparse.SUPPRESS)
    for option, text in HELP.items():
        name = variable(option)
        parser.add_argument(
            f"--{option}", dest=name, metavar=metavar(option), help=f"{text} [{name}]"
        )
    given = vars(parser.parse_args())
    embedded: str | None = given.pop("embedded")
    os.environ.update({name: value for name, value in given.items() if value is not None})
    return embedded


def logs_json(*, embedded: bool) -> bool:
    """Commands quote the embedded worker's log to a person."""
    usual = "text" if embedded or sys.stderr.isatty() else "json"
    if (chosen := os.environ.get(variable("log-format")) or usual) not in ("json", "text"):
        raise BadInput(f"--log-format must be `json` or `text`, not `{one_line(chosen)}`.")
    return chosen == "json"


def take_address(option: str) -> Address | None:
    """A service that this worker goes on to start must not inherit it and compete for the port."""
    if not (text := os.environ.pop(variable(option), "").strip()):
        return None
    host, _, port = text.rpartition(":")
    try:
        if not 0 < int(port) < 2**16:
            raise ValueError
        found = socket.getaddrinfo(host.strip("[]") or "127.0.0.1", None)
    except (ValueError, OSError):
        raise BadInput(
            f"--{option} ({variable(option)}) must be a port, or a host and a port such as "
            f"0.0.0.0:9000, not `{one_line(text)}`."
        ) from None
    return Address(str(min(found)[4][0]), int(port))
