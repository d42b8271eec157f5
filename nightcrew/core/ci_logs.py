"""Cutting a CI job's log to the part that says why it failed."""

import re

from nightcrew.core.test_integrity.excerpts import failures_in
from nightcrew.core.text import clip_lines, printable

_TIMESTAMP = re.compile(r"(?m)^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z (?:\d\d[OE][ +])?")
_CLEANING_UP = re.compile(
    r"(?m)^Post job cleanup\.|section_start:\d+:(after_script|upload_artifacts|cleanup_file)"
)
"""What GitHub Actions and GitLab's runner print after the step that failed."""
_UP_TO_THE_LAST_EXIT = re.compile(r"(?s).*\n##\[error\]Process completed with exit code \d+\.")
"""On GitHub, steps with `if: always()` come between that and the cleaning up."""
_SECTION = re.compile(r"section_(start|end):\d+:[^\r\n]{,200}\r")
_LAST_LINES = 40
_ROOM = 3_000


def failing_part(log: str) -> str:
    """The end of the step that failed, after any failures that were named further up."""
    log = _SECTION.sub("", _CLEANING_UP.split(_TIMESTAMP.sub("", log), maxsplit=1)[0])
    log = found[0] if (found := _UP_TO_THE_LAST_EXIT.match(log)) else log
    shown = (line.rstrip().rpartition("\r")[2] for line in log.split("\n"))  # Progress bars.
    lines = [line[:500] for line in shown if line]
    end, whole = "\n".join(lines[-_LAST_LINES:]), "\n".join(lines)
    earlier = [line for line in failures_in(whole).splitlines() if line not in end]
    parts = ["\n".join(earlier), "[...]"] if earlier else []
    return printable("\n".join([*parts, clip_lines(end, _ROOM)]))
