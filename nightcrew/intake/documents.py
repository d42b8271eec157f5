"""Reading the files that people write, however their editor saved them."""

import codecs
import json
import re
import tomllib
from collections import Counter
from itertools import chain
from pathlib import Path
from typing import Any

from nightcrew.core.errors import BadInput
from nightcrew.core.settings import MAX_SETTINGS_BYTES
from nightcrew.core.text import one_line

Document = dict[str, Any]
"""Parsed, and not yet checked."""

MAX_DEPTH = 32
_TOO_DEEP = f"is nested past the limit of {MAX_DEPTH} levels"
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"?+|'[^'\n]*+'?+)"""
_TOML_TOKEN = re.compile(
    r'''#.*|"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"{0,5}|'''
    r"""'''(?:[^']|'(?!''))*+'{0,5}|"""
    rf"(?P<too_long>{_KEY_PART}(?:[ \t]*+\.[ \t]*+{_KEY_PART}){{{MAX_DEPTH}}})|{_KEY_PART}"
)
"""Comments and strings are matched whole, so that the dots in them are not counted."""

_MOST_BYTES = 4 * MAX_SETTINGS_BYTES + 4
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_LOOKALIKES = {
    "\u201c\u201d\u2018\u2019": "a curly quote",
    "\u00a0\u200b": "an invisible special space",
}
_STRAYS = {
    "```": "Take out the code fence around the file.",
    "//": "Take out this comment. JSON has none, and in TOML one starts with #.",
}


def read_document(path: Path) -> Document:
    return parse_document(read_bytes(path), str(path))


def read_bytes(path: Path) -> bytes:
    """Enough to tell that a file is too large in any encoding, and no more."""
    try:
        with path.open("rb") as file:
            return file.read(_MOST_BYTES + 1)
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None


def parse_document(content: bytes, source: str) -> Document:
    document = parse(decode(content, source), source)
    if not isinstance(document, dict):
        raise BadInput(f"{source} must hold a JSON object.")
    return document


def parse(text: str, source: str) -> object:
    """TOML, or JSON if the source's name says so."""
    try:
        if source.lower().endswith(".json"):
            document = json.loads(text, object_pairs_hook=_with_distinct_keys)
        else:
            _check_dotted_keys(text, source)
            document = tomllib.loads(text)
    except RecursionError:
        raise BadInput(f"{source} {_TOO_DEEP}.") from None
    except ValueError as error:
        raise BadInput(f"{source}: {error}{_offending_line(text, str(error))}") from None
    _check_depth(document, source)
    return document


def _check_depth(document: object, source: str) -> None:
    """Whatever reads a document afterwards may then recurse."""
    level: list[Any] = [document]
    for _ in range(MAX_DEPTH + 1):
        tables = [value.values() for value in level if isinstance(value, dict)]
        lists = [value for value in level if isinstance(value, list)]
        level = list(chain(*tables, *lists))
    if level:
        raise BadInput(f"{source} {_TOO_DEEP}.")


def _check_dotted_keys(text: str, source: str) -> None:
    """Before parsing, since tomllib's time and memory grow with the square of a key's parts."""
    for token in _TOML_TOKEN.finditer(text):
        if token["too_long"]:
            line = text.count("\n", 0, token.start()) + 1
            raise BadInput(f"{source}: the key on line {line} {_TOO_DEEP}.")


def _with_distinct_keys(pairs: list[tuple[str, object]]) -> Document:
    """Left to itself, JSON keeps the last of two, and a limit could vanish in silence."""
    for key, uses in Counter(key for key, _ in pairs).items():
        if uses > 1:
            raise ValueError(f"the key `{one_line(key)}` is given twice.")
    return dict(pairs)


def decode(content: bytes, source: str) -> str:
    if len(content) > _MOST_BYTES:
        raise BadInput(f"{source} is over the limit of {MAX_SETTINGS_BYTES:,} bytes.")
    encoding = next((name for mark, name in _MARKS if content.startswith(mark)), "utf-8-sig")
    if encoding == "utf-8-sig" and b"\0" in content[:2]:
        encoding = "utf-16-be" if content[0] == 0 else "utf-16-le"
    try:
        return re.sub(r"\r+\n|\r", "\n", content.decode(encoding)).removeprefix("\ufeff")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise BadInput(
            f"{source}: line {line} is neither UTF-8 nor UTF-16. Save the file as UTF-8."
        ) from None


def _offending_line(text: str, error: str) -> str:
    found, lines = re.search(r"line (\d+),? column (\d+)", error), text.split("\n")
    if not text.strip():
        return ". The file is empty."
    if not found or int(found[1]) > len(lines):
        return ""
    line, column = lines[int(found[1]) - 1], int(found[2]) - 1
    hints = [f"It holds {name}." for chars, name in _LOOKALIKES.items() if set(chars) & set(line)]
    if "\\" in line:
        hints.append("In double quotes a backslash starts an escape; single quotes keep it.")
    hints += [hint for start, hint in _STRAYS.items() if line.startswith(start, column)]
    before = "\n".join([*lines[: int(found[1]) - 1], line[:column]])
    if before.rstrip().endswith(",") and line.startswith(("]", "}"), column):
        hints.append("Take out the comma before this bracket.")
    return "\n  ".join(["", one_line(line[column - 60 :] if column > 90 else line), *hints])
