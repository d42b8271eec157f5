"""The address of a journal that hosts share. It holds a password, so it prints without one."""

import os
import re
from dataclasses import dataclass, field
from itertools import product
from urllib.parse import parse_qsl, unquote

from nightcrew.core.errors import BadInput
from nightcrew.core.limits.network import Host

VARIABLE = "NIGHTCREW_JOURNAL"
_SERVER = r"(\[[0-9A-Fa-f:.]+\]|[\w.%-]*)(?::(\d{1,5}))?"
# Stricter than libpq, which takes the rest of a password with an `@` or a `/` for a host or a
# database, and quotes it in its errors.
_URL = re.compile(
    rf"postgres(?:ql)?://(?:(?P<user>[^:@/]*)(?::[^@/]*)?@)?(?P<servers>{_SERVER}(?:,{_SERVER})*)"
    r"(?P<database>/[^@?\s]*)?(?:\?(?P<options>[^@\s]*))?"
)


def malformed() -> BadInput:
    return BadInput(
        f"{VARIABLE} must be a Postgres URL, such as postgresql://USER:PASSWORD@HOST:5432/DATABASE,"
        " with only libpq's options. In a password, write @ as %40, / as %2F and % as %25."
    )


@dataclass(frozen=True)
class JournalUrl:
    secret: str = field(repr=False)

    def __post_init__(self) -> None:
        self._parts()

    def __str__(self) -> str:
        parts = self._parts()
        user = f"{parts['user']}@" if parts["user"] else ""
        return f"postgresql://{user}{parts['servers']}{parts['database']}"

    def variables(self) -> dict[str, str]:
        """What another process of nightcrew's needs to log in as this one does."""
        libpq = {k: v for k, v in os.environ.items() if k == "HOME" or k.startswith("PG")}
        return libpq | {VARIABLE: self.secret}

    def hosts(self) -> set[Host]:
        """Wherever its server may listen. One that is reached by a socket has a port too."""
        parts = self._parts()
        options = dict(parse_qsl(parts["options"]))

        def also(option: str) -> list[str]:
            return options.get(option, os.environ.get(f"PG{option.upper()}", "")).split(",")

        servers = [server for s in parts["servers"].split(",") for server in _split(s)]
        names = {*(name for name, _ in servers), *also("host"), *also("hostaddr")} - {""}
        ports = {*(port for _, port in servers), *filter(str.isdecimal, also("port"))}
        return {
            Host("localhost" if name.startswith("/") else name.lower(), int(port or 5432))
            for name, port in product(names or {"localhost"}, ports)
        }

    def _parts(self) -> dict[str, str]:
        if found := _URL.fullmatch(self.secret):
            return found.groupdict("")
        raise malformed()


def _split(server: str) -> list[tuple[str, str]]:
    return [(unquote(name).strip("[]"), port) for name, port in re.findall(f"^{_SERVER}$", server)]
