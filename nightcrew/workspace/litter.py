"""What building and testing leave behind, which is never delivered."""

import os
import re
from collections.abc import Iterable

_COMMON = (
    *("__pycache__/", "*.pyc", ".pytest_cache/", ".mypy_cache/", ".ruff_cache/", ".hypothesis/"),
    *(".tox/", ".nox/", ".venv/", "*.egg-info/", "node_modules/", ".eslintcache", "*.tsbuildinfo"),
    *(".coverage", ".coverage.*", "htmlcov/", "/coverage.xml", "/coverage.out", "/cover.out"),
    *(".nyc_output/", "lcov.info", "lcov-report/", "coverage-final.json", "*.profraw", "*.gcda"),
    *("*.gcno", "*.gcov", "*.o", "*.class", ".DS_Store"),
)
_COMPILED = (b"\x7fELF", b"\xcf\xfa\xed\xfe")


def literal(path: str) -> str:
    """The ignore rule that matches this path alone."""
    return "/" + re.sub(r"([\\*?\[ ])", r"\\\1", path).replace("\n", "?")


def exclusions(paths: Iterable[str], rules: Iterable[str] = ()) -> bytes:
    return os.fsencode("".join(f"{rule}\n" for rule in [*_COMMON, *map(literal, paths), *rules]))


def is_compiled(file: str) -> bool:
    try:
        descriptor = os.open(file, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return False
    with os.fdopen(descriptor, "rb") as opened:
        return opened.read(4) in _COMPILED
