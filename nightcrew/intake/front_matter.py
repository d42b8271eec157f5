"""The block of YAML or TOML with which some tools open a Markdown file."""

import re

from nightcrew.core.errors import BadInput
from nightcrew.intake.task_fields import field_in
from nightcrew.intake.titles import BOX

_CLOSERS = {"---": ("---", "..."), "+++": ("+++",)}
_KEY = re.compile(r"""[\w"'$][^:]*:(?:\s|$)""")
_VALUE = re.compile(rf"(?!\s*[-*+] {BOX})(?:[\s\]}}]|- )")


def front_matter_end(lines: list[str]) -> int:
    """The index of the line after it, or 0. A file may also open with `---` as a rule."""
    filled = [(number, line.rstrip()) for number, line in enumerate(lines) if line.strip()]
    if not filled or (opener := filled[0][1]) not in _CLOSERS:
        return 0
    last = next((n for n, line in filled[1:] if line in _CLOSERS[opener]), len(lines))
    inside = [(n, line) for n, line in filled[1:] if n < last]
    data = [(n, line) for n, line in inside if not line.lstrip().startswith("#")]
    if opener == "---" and not (_KEY.match(data[0][1]) if data else last < len(lines)):
        return 0
    stray = [
        n for n, line in data if opener == "---" and not (_KEY.match(line) or _VALUE.match(line))
    ]
    under_heading = bool(inside) and inside[0][1].startswith("#")
    if under_heading and (inside[0][1].startswith("##") or (data and field_in(data[0][1]))):
        stray.insert(0, inside[0][0])
    if stray or last == len(lines):
        raise BadInput(
            f"line {(stray or [filled[0][0]])[0] + 1}: is this front matter? If so, give it only "
            f"keys and values, and close it with `{opener}`. If not, take out the first `{opener}`."
        )
    return last + 1
