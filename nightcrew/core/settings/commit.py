"""The `[commit]` table of the settings."""

import re
from typing import Annotated

from pydantic import AfterValidator, Field, StrictBool

from nightcrew.core.settings.fields import Text
from nightcrew.core.values import Value

NAME, EMAIL = "nightcrew", "nightcrew@localhost"
_IDENTITY = re.compile(r"([^<>]*\w[^<>]*?) ?<([^<>@ ]+@[^<>@ ]+)>")


def _check_author(author: str) -> str:
    found = _IDENTITY.fullmatch(" ".join(author.split()))
    if not found or not found[0].isprintable():
        raise ValueError('must be a name and an address, such as "Ada Lovelace <ada@example.com>"')
    return f"{found[1]} <{found[2]}>"


class CommitSettings(Value):
    author: Annotated[Text, Field(max_length=200), AfterValidator(_check_author)] | None = None
    signoff: StrictBool = False
    sign: StrictBool = False

    @property
    def identity(self) -> tuple[str, str]:
        """The author's name and address."""
        name, _, address = (self.author or f"{NAME} <{EMAIL}>").partition(" <")
        return name, address.removesuffix(">")
