"""The model's tools: their arguments, and which role has which.

What each tool is for is told to the model in `prompts/tools.toml`.
"""

import json
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from nightcrew.core.errors import BadInput
from nightcrew.core.messages import Call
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


Tool = Bash | ReadFile | WriteFile | EditFile | RunTests | Submit | GiveUp | Verdict

TOOLS: dict[Role, dict[str, type[Tool]]] = {
    "coder": {
        "bash": Bash,
        "read_file": ReadFile,
        "write_file": WriteFile,
        "edit_file": EditFile,
        "run_tests": RunTests,
        "submit": Submit,
        "give_up": GiveUp,
    },
    "reviewer": {"bash": Bash, "read_file": ReadFile, "verdict": Verdict},
}


def parse_call(role: Role, call: Call) -> Tool:
    """The checked arguments of `call`. Raises `BadInput` with what to tell the model."""
    tools = TOOLS[role]
    if call.tool not in tools:
        raise BadInput(f"Unknown tool `{one_line(call.tool)}`. {suggest(call.tool, tools)}")
    try:
        arguments = json.loads(call.arguments.strip() or "{}")
    except (ValueError, RecursionError) as error:
        raise BadInput(f"The arguments of {call.tool} are not valid JSON: {error}.") from None
    if not isinstance(arguments, dict):
        raise BadInput(f"The arguments of {call.tool} must be a JSON object.")
    return validate(tools[call.tool], arguments, f"Bad arguments for {call.tool}")


def fingerprint(role: Role, call: Call) -> str:
    """The same for two calls that differ only in key order, spacing or stated defaults."""
    try:
        arguments = parse_call(role, call).model_dump()
    except BadInput:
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
    return one_line(f"{call.tool} {arguments.get('command') or arguments.get('path') or ''}", 80)
