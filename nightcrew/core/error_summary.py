"""Finding the cause in what a failed command printed."""

import re

from nightcrew.core.text import one_line

_COMPLAINT = re.compile(r"(?i)(error|exception|err!|fatal)\b|not found|no such|denied|\bcannot\b")
_SCAFFOLDING = re.compile(
    r"""\s*(at |File "|raise |throw |note:|hint:|Traceback)|.*(complete log|\*\*\* \[)"""
    r"|npm (error|ERR!)( (code|errno|syscall|path|command) .*)?\s*$"
)


def cause_in(output: str) -> str:
    """Its first complaints and its last, since runtimes differ in where they put the cause."""
    lines = [line for line in output.splitlines() if line.strip() and not _SCAFFOLDING.match(line)]
    complaints = list(filter(_COMPLAINT.search, lines))
    telling = [*complaints[:2], *complaints[-1:]] or lines[-2:]
    return " ".join(one_line(line.strip(), 200) for line in dict.fromkeys(telling))
