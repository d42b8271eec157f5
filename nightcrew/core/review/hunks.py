"""Widening a diff's hunks to the functions around them.

Functions are found by indentation. git's own `--function-context` needs a pattern for each
language, shows all of a JavaScript class for one of its methods, and has no limit.
"""

import re
from collections.abc import Iterator
from itertools import accumulate, groupby

_CONTEXT = 3
_LONGEST_FUNCTION = 120
_CONTEXT_IN_A_LONG_ONE = 20
_HUNK = re.compile(r"(?m)^@@ -(\d+)\S* \+(\d+)\S* @@.*\n")
_NOT_CODE = re.compile(r"(?m)^\+\+\+ .*\.(md|rst|txt|adoc|json|ya?ml|toml|lock)\"?\t?$")
_OPENS = re.compile(r"\(|^defp? |=>|\bdo( \|.*\|)?$")
_HOLDS_FUNCTIONS = re.compile(
    r"([\w()]+ )*(class|impl|trait|interface|object|mod|(def)?module|namespace) "
    r"|(RSpec\.)?(describe|context|suite)\b"
)
_CLOSES = re.compile(r"[)\]{}]|(end|where|rescue|ensure)\b")


def widened(whole: str) -> str:
    """`whole` is a diff with unlimited context."""
    parts: list[str] = []
    for file in re.split(r"(?m)^(?=diff --git )", whole):
        header, *hunks = _HUNK.split(file)
        parts.append(re.sub(r"(?m)^index .*\n", "", header))
        for old, new, body in zip(hunks[::3], hunks[1::3], hunks[2::3], strict=True):
            lines = body.removesuffix("\n").split("\n")
            functions = [] if _NOT_CODE.search(header) else _blocks(lines)
            parts += _hunks(lines, int(old), int(new), functions)
    return "".join(parts)


def _blocks(lines: list[str]) -> list[range]:
    """Each function, and each block like one inside it, outer ones first."""
    found: list[range] = []
    opened: list[tuple[int, int]] = []  # The start and the indentation of each.
    last = 0
    for at, line in enumerate([*lines, " ."]):
        code = line[1:300].strip()
        if not code or code.startswith(("#", "//")) or line.startswith("\\"):
            continue
        depth = len(line) - 1 - len(line[1:].lstrip())
        closes = bool(_CLOSES.match(code))
        while opened and opened[-1][1] >= depth + closes:
            if last > (start := opened.pop()[0]):
                found.append(range(start, last + 1))
        if not closes and _OPENS.search(code) and not _HOLDS_FUNCTIONS.match(code):
            opened.append((at, depth))
        last = at
    return sorted(found, key=lambda block: block.start)


def _hunks(lines: list[str], old: int, new: int, blocks: list[range]) -> Iterator[str]:
    changed = {at for at, line in enumerate(lines) if line.startswith(("+", "-"))}
    shown = {at + step for at in changed for step in range(-_CONTEXT, _CONTEXT + 1)}
    signatures: dict[int, str] = {}
    for block in (block for block in blocks if not changed.isdisjoint(block)):
        if len(block) <= _LONGEST_FUNCTION:
            shown.update(block)
            continue
        for at in block[1:]:
            signatures.setdefault(at, f" {lines[block.start][1:120].strip()}")
        for at in changed.intersection(block):
            offset = at - block.start
            around = max(offset - _CONTEXT_IN_A_LONG_ONE, 0), offset + _CONTEXT_IN_A_LONG_ONE + 1
            shown.update(block[slice(*around)])
    numbers = [
        list(accumulate((line.startswith((" ", sign)) for line in lines), initial=first))
        for sign, first in (("-", old), ("+", new))
    ]
    for is_shown, group in groupby(range(len(lines)), shown.__contains__):
        if is_shown:
            start, end = (run := list(group))[0], run[-1] + 1
            before, after = (f"{side[start]},{side[end] - side[start]}" for side in numbers)
            yield f"@@ -{before} +{after} @@{signatures.get(start, '')}\n"
            yield from (f"{line}\n" for line in lines[start:end])
