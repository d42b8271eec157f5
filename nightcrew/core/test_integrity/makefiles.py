"""The part of a Makefile that tests, apart from the part that builds."""

import re
from collections import defaultdict
from collections.abc import Iterator

from nightcrew.core.test_integrity.layout import RUNS_TESTS, Layout

_DEFINES = re.compile(r"(?:export\s+)?(\w+)\s*[:+?]*=|([\w .-]+):")
_COMPILES = re.compile(r"\$[({](CC|CXX)[)}]|\$@|\b(g?cc|g\+\+|clang)\b")


def testing_lines(layout: Layout, before: str, after: str) -> tuple[list[str], list[str]]:
    own = _testing_names(layout, before)
    old, new = ([line for line, names in lines_of(text) if names & own] for text in (before, after))
    return old, new


def with_base_rules(layout: Layout, before: str, after: str) -> str | None:
    old, new = testing_lines(layout, before, after)
    if old == new:
        return None
    own, lines = _testing_names(layout, before), list(lines_of(after))
    first = next((n for n, (_, names) in enumerate(lines) if names & own), len(lines))
    rest = [line for line, names in lines if not names & own]
    return "\n".join([*rest[:first], *old, *rest[first:]]) + "\n"


def lines_of(makefile: str) -> Iterator[tuple[str, set[str]]]:
    """Each line, and the targets or the variable that it is about."""
    names: set[str] = set()
    continued = False
    for line in makefile.splitlines():
        if line[:1].strip() and not continued and not line.startswith("#"):
            found = _DEFINES.match(line)
            names = set((found[1] or found[2]).split()) if found else set()
        continued = line.endswith("\\")
        yield line, names if line.strip() else set()


def _testing_names(layout: Layout, makefile: str) -> set[str]:
    """The targets that the command names, the rules that they test by, and their variables."""
    bodies: dict[str, list[str]] = defaultdict(list)
    for line, names in lines_of(makefile):
        for name in names:
            bodies[name].append(line)
    found = [name for name in bodies if name in ("test", "tests", "check", *layout.words)]
    for name in found:
        for line in bodies[name]:
            if not _COMPILES.search(line):
                variables = re.findall(r"\$[({](\w+)", line) if line[:1].isspace() else []
                rules = (w for w in re.findall(r"[\w.-]+", line) if _tests(bodies.get(w, [])))
                found += sorted({*variables, *rules} & bodies.keys() - {*found})
    return {*found, ".IGNORE", *(name for name in bodies if name.endswith("TESTS"))}


def _tests(rule: list[str]) -> bool:
    """Whether it runs tests, or only leads on to other rules."""
    recipe = "\n".join(rule[1:])
    if not rule or "=" in rule[0] or _COMPILES.search(recipe):
        return False
    return not recipe or bool(RUNS_TESTS.search(recipe))
