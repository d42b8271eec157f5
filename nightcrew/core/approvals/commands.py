"""A person's word: the signals of the `Run` workflow."""

from typing import Annotated, ClassVar, Self, get_args

from pydantic import Field, model_validator

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import Allowance, TaskId, Text
from nightcrew.core.text import one_line, suggest
from nightcrew.core.tools.definitions import Prose
from nightcrew.core.validation import validate
from nightcrew.core.values import Value

WAKE = "wake"
"""The signal that says only that the journal has news."""

Name = Annotated[str, Field(min_length=1, max_length=200)]


class Spoken(Value):
    name: ClassVar[str]
    by: Name | None = None
    key: Name | None = None
    """A second word with the same key changes nothing."""


class Pause(Spoken):
    name = "pause"


class Stop(Spoken):
    name = "stop"


class Steer(Spoken):
    name = "steer"
    task: Name
    message: Text


class Add(Spoken):
    name = "add"
    id: TaskId | None = None
    brief: Text
    after: Annotated[tuple[Name, ...], Field(max_length=50)] = ()


class Drop(Spoken):
    name = "drop"
    task: Name


class Resume(Spoken):
    name = "resume"


class Retry(Spoken):
    name = "retry"
    task: Name


class TopUp(Spoken, Allowance):
    name = "top_up"
    request: Name | None = None
    """The budget request that it answers. With none, it is for the run as a whole."""

    @property
    def amount(self) -> Allowance:
        return Allowance.model_validate(self.given)

    @model_validator(mode="after")
    def _adds_something(self) -> Self:
        if not any(self.given.values()):
            raise ValueError("give an amount of usd, tokens, turns, tool_calls or time")
        return self


class Approve(Spoken):
    name = "approve"
    request: Name
    by: Name


class Reject(Spoken):
    name = "reject"
    request: Name
    by: Name
    reason: Prose
    final: Annotated[bool, Field(strict=True)] = False


Word = Pause | Stop | Resume | Steer | Add | Drop | Retry | TopUp | Approve | Reject
WORDS: dict[str, type[Word]] = {word.name: word for word in get_args(Word)}


def parse_word(name: str, payload: object) -> Word:
    if name not in WORDS:
        raise BadInput(f"Unknown signal `{one_line(name)}`. {suggest(name, WORDS)}")
    return validate(WORDS[name], {} if payload is None else payload, name)
