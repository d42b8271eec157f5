"""Who may open the page. Each person has a token, of which only the hash is kept."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

from pydantic import TypeAdapter, ValidationError

from nightcrew.core.errors import BadInput, Unavailable
from nightcrew.core.text import one_line, suggest
from nightcrew.core.values import Value
from nightcrew.host.files import locked, write_atomically
from nightcrew.host.home import Home

_LONGEST_NAME = 80


class Person(Value):
    name: str
    added: datetime
    sha256: str
    """A token is 256 random bits, so a slow hash would add nothing."""

    def matches(self, token: str) -> bool:
        return secrets.compare_digest(self.sha256, _hashed(token))


_STORED = TypeAdapter(list[Person])


def new_person(name: str) -> tuple[Person, str]:
    """A person, and their token."""
    token, now = f"nc_{secrets.token_urlsafe(32)}", datetime.now(UTC).replace(microsecond=0)
    return Person(name=name, added=now, sha256=_hashed(token)), token


def people(home: Home) -> list[Person]:
    path = home.folder("web") / "tokens.json"
    try:
        return _STORED.validate_json(path.read_bytes())
    except FileNotFoundError:
        return []
    except ValidationError:
        raise Unavailable(f"{path} is damaged. Delete it, and add the tokens again.") from None


def add_person(home: Home, name: str) -> str:
    """Returns the token. Only its hash is stored."""
    if not (0 < len(name) <= _LONGEST_NAME and name.isprintable() and name == name.strip()):
        raise BadInput(
            f"`{one_line(name)}` cannot be a name. Use up to {_LONGEST_NAME} printable characters, "
            "with no space first or last."
        )
    person, token = new_person(name)
    with _editing(home) as known:
        if any(other.name.casefold() == name.casefold() for other in known):
            raise BadInput(f"{name} has a token already. To replace it, revoke it first.")
        known.append(person)
    return token


def revoke(home: Home, name: str) -> None:
    with _editing(home) as known:
        if name not in (names := [person.name for person in known]):
            raise BadInput(f"There is no token for `{one_line(name)}`. {suggest(name, names)}")
        del known[names.index(name)]


@contextmanager
def _editing(home: Home) -> Iterator[list[Person]]:
    folder = home.folder("web")
    with locked(folder / "tokens.lock"):
        yield (known := people(home))
        write_atomically(folder / "tokens.json", _STORED.dump_json(known, indent=2).decode())


def _hashed(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
