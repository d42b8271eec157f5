"""The model's tools: their arguments, and which role has which.

What each tool is for is told to the model in `prompts/tools.toml`.
"""

import json
from collections.abc import Collection
from contextlib import suppress
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from nightcrew.core.errors import BadInput
from nightcrew.core.models.messages import Call
from nightcrew.core.settings import Text
from nightcrew.core.text import one_line, suggest
from nightcrew.core.validation import validate
from nightcrew.core.values import Role, Value, digest

FilePath = Annotated[Text, Field(max_length=4_000)]
Prose = Annotated[Text, Field(max_length=20_000)]
LineCount = Annotated[int, Field(ge=1, le=10**12)]


class Bash(Value):
    command: Text


class ReadFile(Value):
    path: FilePath
    start: LineCount | None = None
    lines: LineCount | None = None


class WriteFile(Value):
    path: FilePath
    content: str


class EditFile(Value):
    path: FilePath
    old: Annotated[str, Field(min_length=1)]
    new: str


class RunTests(Value):
    pass


class Submit(Value):
    summary: Prose


class GiveUp(Value):
    reason: Prose


class Delegate(Value):
    question: Prose


class Answer(Value):
    text: Prose


class Finding(Value):
    file: Annotated[str, Field(max_length=1_000)] = ""
    comment: Prose


class Judgement(Value):
    """On one of the acceptance criteria that the brief lists."""

    criterion: Annotated[int, Field(ge=1)]
    met: Annotated[bool, Field(strict=True)]
    confidence: Literal["low", "medium", "high"]
    comment: Annotated[str, Field(max_length=2_000)] = ""
    text: str = ""
    """The criterion itself, which the harness fills in."""


class Verdict(Value):
    accept: Annotated[bool, Field(strict=True)]
    findings: Annotated[tuple[Finding, ...], Field(max_length=50)] = ()
    criteria: Annotated[tuple[Judgement, ...], Field(max_length=100)] = ()

    @model_validator(mode="after")
    def _a_rejection_says_why(self) -> Self:
        if not self.accept and not self.findings:
            raise ValueError("a rejection needs at least one entry in `findings`")
        if self.accept and not all(judgement.met for judgement in self.criteria):
            raise ValueError("a change that leaves a criterion unmet cannot be accepted")
        return self


Tool = (
    Bash
    | ReadFile
    | WriteFile
    | EditFile
    | RunTests
    | Submit
    | GiveUp
    | Verdict
    | Delegate
    | Answer
)

_TO_READ: dict[str, type[Tool]] = {"bash": Bash, "read_file": ReadFile}
_TO_WRITE: dict[str, type[Tool]] = {
    "write_file": WriteFile,
    "edit_file": EditFile,
    "run_tests": RunTests,
    "submit": Submit,
    "give_up": GiveUp,
}
TOOLS: dict[Role, dict[str, type[Tool]]] = {
    "coder": _TO_READ | _TO_WRITE | {"delegate": Delegate},
    "tester": _TO_READ | _TO_WRITE,
    "reviewer": _TO_READ | {"verdict": Verdict},
    "subagent": _TO_READ | {"answer": Answer, "delegate": Delegate},
}
CHANGE_FILES = ("bash", "write_file", "edit_file")


def offered(role: Role, may_delegate: bool = False) -> list[str]:
    return [name for name in TOOLS[role] if may_delegate or name != "delegate"]


def parse_call(role: Role, call: Call, names: Collection[str] | None = None) -> Tool:
    """The checked arguments of `call`. Raises `BadInput` with what to tell the model."""
    names = TOOLS[role] if names is None else names
    if call.tool not in names:
        raise BadInput(f"Unknown tool `{one_line(call.tool)}`. {suggest(call.tool, names)}")
    return validate(TOOLS[role][call.tool], arguments_of(call), f"Bad arguments for {call.tool}")


def arguments_of(call: Call) -> dict[str, object]:
    try:
        arguments = json.loads(call.arguments.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise BadInput(f"The arguments of {call.tool} are not valid JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise BadInput(f"The arguments of {call.tool} must be a JSON object.")
    return arguments


def fingerprint(role: Role, call: Call) -> str:
    """The same for two calls that differ only in key order, spacing or stated defaults."""
    try:
        arguments = parse_call(role, call).model_dump()
    except BadInput:
        with suppress(BadInput):  # It may be a tool of an MCP server.
            return digest(call.tool, json.dumps(arguments_of(call), sort_keys=True))
        return digest(call.tool, call.arguments)
    for key in arguments.keys() & {"command", "path"}:
        arguments[key] = " ".join(arguments[key].split())
    return digest(call.tool, arguments)


def describe(role: Role, call: Call) -> str:
    """One short line for a person to read."""
    try:
        arguments = parse_call(role, call).model_dump()
    except BadInput:
        arguments = {}
    about = next(
        (arguments[key] for key in ("command", "path", "question") if key in arguments), ""
    )
    return one_line(f"{call.tool} {about}", 80)
