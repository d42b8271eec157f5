"""The tests that a source file defines, and which of them it skips, found without running it."""

import re
from collections import Counter
from dataclasses import dataclass, field

WHOLE_FILE = ""

_BY_NAME = re.compile(r"(?i:test)\w*|\w+Tests?(Case)?|(Fuzz|Example)\w*")
_FUNCTION = re.compile(
    r"\s*(?:(?:pub|public|async|static)\s+)*(?:def|class|fn|fun|void|function|func(?: \(.*?\))?)"
    r"\s+(\w+)"
)
_TITLED = re.compile(
    r"""\s*[xf@]?(?:it|test|describe|context|suite|specify)(?:\.\w+(?:\([^)]*\))?)*"""
    r"""[ (]+(["'`])(.+?)\1"""
)
_DECORATOR = re.compile(r"\s*(@|#\[|\[(Fact|Theory|Test))")
_MARKS_A_TEST = re.compile(
    r"\s*(#\[(\w+::)?(rs)?test\b|@(Parameterized)?Test\b|\[(Fact|Theory|Test))"
)
_SETS_UP = re.compile(r"(?i)set_?up\w*|TestMain|load_tests")
_SKIP = re.compile(
    r"\bmark\.(skip|skipif|xfail)\b|\bpytest\.(skip|xfail|importorskip)\(|SkipTest|skipTest\("
    r"|@(unittest\.)?(skip\w*|expectedFailure)|__test__\s*=\s*False|\bt\.Skip|^//\s*(go:|\+)build"
    r"|#\[(ignore|should_panic)|@(Disabled|Ignore)|\b(it|test|describe|context|suite|this|t)"
    r"\.(skip|todo|fails|failing)|^\s*x(it|test|describe|context)\b|\b(skip|todo):\s*[t'\"]"
    r"|^\s*skip(\s*$|[ (]['\"])"
)
_NAMES_A_MARK = re.compile(r"(?!pytestmark)\w+\s*=\s*pytest\.mark")
_FOCUS = re.compile(r"\s*((it|test|describe|context|suite)\.only\b|f(it|describe)\([\"'`])")


@dataclass
class Definitions:
    tests: Counter[str] = field(default_factory=Counter)
    functions: set[str] = field(default_factory=lambda: {WHOLE_FILE})
    skips: Counter[str] = field(default_factory=Counter)
    """For each function or test, how many ways of skipping it holds."""
    focused: int = 0
    """`.only` and the like, which skip every other test."""
    owners: list[str] = field(default_factory=list)
    """For each line, the function or test that it belongs to."""


def definitions(source: str) -> Definitions:
    found, owner = Definitions(), WHOLE_FILE
    above: list[str] = []  # The decorators of whatever is defined next.
    for line in (line[:1_000] for line in source.splitlines()):
        found.owners.append(owner)
        if line.lstrip().startswith(("# ", "// ")) and "build" not in line:
            continue
        found.focused += bool(_FOCUS.match(line))
        function, titled = _FUNCTION.match(line), _TITLED.match(line)
        if name := (titled[2] if titled else function[1] if function else None):
            owner = WHOLE_FILE if _SETS_UP.fullmatch(name) else name
            found.functions.add(owner)
            named = _BY_NAME.fullmatch(name) and " fn " not in f" {line}"  # Rust marks its tests.
            if titled or named or any(map(_MARKS_A_TEST.match, above)):
                found.tests[name] += 1
        elif above or _DECORATOR.match(line):
            above.append(line)
            continue
        elif line[:1].strip(" \t)]}"):
            owner = WHOLE_FILE
        skipping = (text for text in (*above, line) if not _NAMES_A_MARK.match(text))
        found.owners[-len(above) - 1 :] = [owner] * (len(above) + 1)
        found.skips[owner] += sum(bool(_SKIP.search(text)) for text in skipping)
        above = []
    return found
