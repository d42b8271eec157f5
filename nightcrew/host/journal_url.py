"""The address of a journal that hosts share. It holds a password, so it prints without one."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product

from nightcrew.core.errors import BadInput, Unavailable
from nightcrew.core.limits.network import Host
from nightcrew.host.extras import how_to_add

VARIABLE = "NIGHTCREW_JOURNAL"
_SERVER = r"(\[[0-9A-Fa-f:.]+\]|[\w.%-]*)(:\d{1,5})?"
# Stricter than libpq, which takes a misplaced password for a host, a port or a database. It would
# then be quoted in errors, and printed with the URL.
_UNAMBIGUOUS = re.compile(
    rf"postgres(ql)?://([^@/]*@)?{_SERVER}(,{_SERVER})*(/[^@?\s]*)?(\?[^@\s]*)?"
)
_MALFORMED = (
    f"{VARIABLE} must be a Postgres URL, such as postgresql://USER:PASSWORD@HOST:5432/DATABASE,"
    " with only libpq's options. In a password, write @ as %40, / as %2F and % as %25."
)


@dataclass(frozen=True)
class JournalUrl:
    secret: str = field(repr=False)

    def __post_init__(self) -> None:
        if not _UNAMBIGUOUS.fullmatch(self.secret):
            raise BadInput(_MALFORMED)

    def options(self) -> dict[str, str]:
        """The connection options, as libpq reads them."""
        try:
            import psycopg
        except ImportError:
            raise Unavailable(
                f"{VARIABLE} is set, but the Postgres driver is not installed. "
                + how_to_add("postgres")
            ) from None
        with suppress(psycopg.Error, UnicodeError):  # Its message may quote the password.
            return {k: str(v) for k, v in psycopg.conninfo.conninfo_to_dict(self.secret).items()}
        raise BadInput(_MALFORMED)

    def __str__(self) -> str:
        return re.sub(r":[^@/]*@", "@", self.secret).partition("?")[0]

    def variables(self) -> dict[str, str]:
        """What another process of nightcrew's needs to log in as this one does."""
        libpq = {k: v for k, v in os.environ.items() if k == "HOME" or k.startswith("PG")}
        return libpq | {VARIABLE: self.secret}

    def hosts(self) -> set[Host]:
        """Wherever its server may listen. One that is reached by a socket has a port too."""
        options = self.options()

        def values(option: str) -> set[str]:
            inherited = os.environ.get(f"PG{option.upper()}", "")
            return {*options.get(option, "").split(","), *filter(None, inherited.split(","))}

        names = (values("host") | values("hostaddr")) - {""} or {"localhost"}
        ports = {int(port) if port.isdecimal() else 5432 for port in values("port")}
        return {
            Host("localhost" if name.startswith("/") else name.lower(), port)
            for name, port in product(names, ports)
        }
