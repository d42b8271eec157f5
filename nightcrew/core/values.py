"""The base of every value that crosses a module's edge, and the names they share."""

import hashlib
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

BlobId = str
"""The hash of a large thing that the journal stores once."""

GitId = str
"""A commit, or the tree that is a snapshot."""

Role = Literal["coder", "reviewer", "tester", "subagent"]


class Value(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    def but(self, **changes: object) -> Self:
        """A copy with these fields changed. `tools/typed_copies.py` has mypy check each call."""
        if unknown := changes.keys() - self.__dict__.keys():
            raise TypeError(f"{type(self).__name__} has no field {unknown}")
        return self.model_copy(update=changes)


class TolerantValue(Value):
    """What our own workflows and activities pass each other through Temporal.

    It ignores unknown fields, because in a rolling deploy a newer worker may have written it. What
    a person wrote and what the journal stores stay `Value`s, also inside one of these: there an
    unknown field is a typo, or data that would be lost.
    """

    model_config = ConfigDict(extra="ignore")


def digest(*parts: object, length: int = 12) -> str:
    """A short, stable name for these values together."""
    return hashlib.sha256("\0".join(map(str, parts)).encode()).hexdigest()[:length]


def hash_name(id: GitId) -> str:
    """That of the repository which the id is from, as git and hashlib both spell it."""
    return "sha256" if len(id) == 64 else "sha1"
