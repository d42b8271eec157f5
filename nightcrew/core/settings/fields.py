"""The validated types that the settings share."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from nightcrew.core.names import folded, is_safe

MAX_BRIEF_CHARACTERS = 100_000


def _check_text(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    if "\0" in text:
        raise ValueError("must not hold a NUL character")
    return text


def _check_variable(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        # The value is not repeated: it may well be the secret itself.
        raise ValueError("must be the name of an environment variable, such as MY_KEY")
    return name


def _check_task_id(name: str) -> str:
    if not is_safe(name):
        raise ValueError(
            f"{name[:100]!r} cannot name a branch; use up to 80 ASCII letters, digits, `-`, `_` "
            "and `.`, with no `-` or `.` first, no `..`, and no `.`, `.lock` or `.partial` last"
        )
    return name


def check_url(url: str) -> str:
    parts = urlsplit(url.strip())
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError('must be a URL such as "http://127.0.0.1:8080/v1"')
    if parts.username or parts.password:
        raise ValueError("must not hold a credential; name one in `api_key_env` or `token_env`")
    return url.strip()


def number_as_text(value: object) -> object:
    return str(value) if type(value) is int else value


@lru_cache(32)
def matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """Whether a path matches these patterns, read as in a `.gitignore`."""
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(patterns).match_file


def any_case_matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """For what is guarded: checked out on a Mac, `Deploy/run.sh` is `deploy/run.sh`."""
    exact, loose = matcher(patterns), matcher(tuple(map(folded, patterns)))
    return lambda path: exact(path) or loose(folded(path))


def _check_patterns(patterns: tuple[str, ...]) -> tuple[str, ...]:
    for pattern in patterns:
        if pattern.startswith(("./", "../", "#")) or re.search(r"\\[\w*]", pattern):
            raise ValueError(f"{pattern!r} would match nothing; write it as in a .gitignore")
    if patterns:
        matcher(patterns)
    return patterns


Text = Annotated[str, Field(max_length=MAX_BRIEF_CHARACTERS), AfterValidator(_check_text)]
Variable = Annotated[str, AfterValidator(_check_variable)]
TaskId = Annotated[str, BeforeValidator(number_as_text), AfterValidator(_check_task_id)]
Count = Annotated[int, Field(ge=1, le=10**15, strict=True)]
Usd = Annotated[float, Field(ge=0, strict=True)]
Patterns = Annotated[tuple[Text, ...], AfterValidator(_check_patterns)]
