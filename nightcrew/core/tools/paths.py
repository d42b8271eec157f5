"""Paths as a model writes them, which is often as it would for a shell."""

import re
from collections.abc import Callable, Mapping

from nightcrew.core.errors import BadInput

_SHELL = re.compile(
    r"^~(?=/|$)|\$(?P<name>[A-Za-z_]\w*)|\$\{(?P<braced>\w+)\}|^(~\w+(?=/)|\$[({]|`)"
)
_MEANT_AS_VARIABLE = re.compile(r"/\$[A-Z_][A-Z_\d]+\b|\A/\$\w+(/|$)")


def expanded(path: str, variables: Mapping[str, str], exists: Callable[[str], bool]) -> str:
    """With `~` and variables filled in. A name such as `routes/$id.tsx` stays as it is."""

    def fill(found: re.Match[str]) -> str:
        name = "HOME" if found[0] == "~" else found["name"] or found["braced"]
        if exists(path[: found.end()] + path[found.end() :].partition("/")[0]):
            return found[0]
        if name in variables:
            return variables[name]
        if found["name"] and not _MEANT_AS_VARIABLE.match(f"/{path}", found.start()):
            return found[0]
        raise BadInput(
            f"The path {path} holds `{found[0]}`, which has no value here. Write it out, or use "
            "bash if that is the file's real name."
        )

    return _SHELL.sub(fill, path)
