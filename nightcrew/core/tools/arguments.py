"""Argument types that tools share, and the reviewer's verdict, which the journal stores too."""

from typing import Annotated, Literal, Self

from pydantic import Field, StrictBool, model_validator

from nightcrew.core.settings import Text
from nightcrew.core.values import Value

FilePath = Annotated[Text, Field(max_length=4_000)]
Prose = Annotated[Text, Field(max_length=20_000)]


class Finding(Value):
    file: Annotated[str, Field(max_length=1_000)] = ""
    comment: Prose


class Judgement(Value):
    """On one of the acceptance criteria that the brief lists."""

    criterion: Annotated[int, Field(ge=1)]
    met: StrictBool
    confidence: Literal["low", "medium", "high"]
    comment: Annotated[str, Field(max_length=2_000)] = ""
    text: str = ""
    """The criterion itself, which the harness fills in."""


class Verdict(Value):
    accept: StrictBool
    findings: Annotated[tuple[Finding, ...], Field(max_length=50)] = ()
    criteria: Annotated[tuple[Judgement, ...], Field(max_length=100)] = ()

    @model_validator(mode="after")
    def _a_rejection_says_why(self) -> Self:
        if not self.accept and not self.findings:
            raise ValueError("a rejection needs at least one entry in `findings`")
        if self.accept and not all(judgement.met for judgement in self.criteria):
            raise ValueError("a change that leaves a criterion unmet cannot be accepted")
        return self
