"""Reading a tool call as the model wrote it: its arguments, its fingerprint and its summary."""

import json
import re
from collections.abc import Collection
from contextlib import suppress

from activities.tools.registry import TOOLS, Tool, offered
from nightcrew.core.errors import BadInput
from nightcrew.core.models.messages import Call
from nightcrew.core.text import one_line, suggest
from nightcrew.core.validation import validate
from nightcrew.core.values import Role, Value, digest

_COMMENTARY = re.compile(
    r"(?i)descri|expla|reason|rationale|justif|purpose|intent|thought|think|comment|title|label"
    r"|summary|instruction|progress|risk|approval"
)


def parse_call(role: Role, call: Call, names: Collection[str] | None = None) -> Value:
    """The checked arguments of `call`. Raises `BadInput` with what to tell the model."""
    names = offered(role) if names is None else names
    if call.tool not in names:
        raise BadInput(f"Unknown tool `{one_line(call.tool)}`. {suggest(call.tool, names)}")
    tool = TOOLS[call.tool]
    known = tool.arguments.model_fields
    given = {
        name: value
        for name, value in arguments_of(call).items()
        if value is not None and (name in known or _matters(tool, name, value))
    }
    return validate(tool.arguments, given, f"Bad arguments for {call.tool}")


def _matters(tool: Tool, name: str, value: object) -> bool:
    """Whether an unknown argument asks for something, as `cwd` does, and so is an error."""
    return bool(value) and (tool.carries_words or not _COMMENTARY.search(name))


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
        (arguments[key] for key in ("command", "path", "question", "host") if key in arguments), ""
    )
    return one_line(f"{call.tool} {about}", 80)
