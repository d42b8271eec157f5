"""What the output of a check or a hook shows, whichever tool wrote it.

These patterns err towards the task: a false alarm is one that no change could put right.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator

_SHOWN = 20
_FINDING = re.compile(
    r"^(?:line )?\d+:\d+\b|^[A-Z]+\d{3,}\b|^\W*(?i:error|warning|warn)\b|\.{3}Failed$"
)
_NO_FINDING = re.compile(
    r"^\d*\s*\||^\d+ [ +-]"  # Quoted source.
    r"|\b\d+ (?:\w+ ){0,2}(?:error|warning|problem|issue|file)s?\b"  # A total.
    r"|\b\d+ ?ms\b|(?i:^(?:checking|compiling|fixing|ok)\b|\b(?:ok|passed)$)"  # Progress.
    r"|(?i:\b(?:found in the above|waiting for other jobs)\b)"
)
_WORD = re.compile(r"[\w@.+/-]+")
_LACKS_SOMETHING = re.compile(
    r"(?m)^.*(?:: command not found|: \d+: \S+: not found|`\S+` not found|No module named"
    r"|: No such file or directory|Cannot find (?:module|package)|An unexpected error has occurred"
    r"|due to missing packages|ENOTCACHED|ENOTFOUND|EAI_AGAIN|Network is unreachable"
    r"|[Cc]ould(?: not|n't) resolve host|failure in name resolution).*"
)


def new_findings(output: str, on_base: str, files: Collection[str]) -> list[str]:
    """The lines that report something, beyond those that the check prints on the base commit.

    A line reports something if it names one of `files`, or starts like a compiler's message.
    Numbers are not compared, since an edit moves every finding below it.
    """
    names = {path.rpartition("/")[2] for path in files}
    now, before = Counter(_findings(output, names)), Counter(_findings(on_base, names))
    moved = Counter(key for key, _ in (before - now).elements())
    new = []
    for key, line in (now - before).elements():
        moved[key] -= 1
        new += [line] * (moved[key] < 0)
    return new[:_SHOWN]


def _findings(output: str, names: Collection[str]) -> Iterator[tuple[str, str]]:
    output = re.sub(r"\n *--> ", " --> ", output)  # The place of the finding above it.
    for line in (line.strip()[:500] for line in output.splitlines()):
        words = [word.rstrip(".").rpartition("/")[2] for word in _WORD.findall(line)]
        named = [word for word in words if word in names]
        placed = named and re.search(r"\w[:(]\d", line)
        if placed or ((named or _FINDING.search(line)) and not _NO_FINDING.search(line)):
            yield " ".join([*named, *re.sub(r"\b\d+\b", "0", line).split()]), line


def lack_in(output: str, message: str) -> str | None:
    """The line in which a hook says that it lacks a program, a file or the network."""
    for line in filter(None, map(str.strip, message.splitlines())):  # A hook may quote it.
        output = output.replace(line, "…") if _LACKS_SOMETHING.search(line) else output
    return found[0].strip() if (found := _LACKS_SOMETHING.search(output)) else None
