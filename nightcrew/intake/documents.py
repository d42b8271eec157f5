"""Reading text, TOML and JSON files, with errors that say what to change."""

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

_MAX_FILE_BYTES = 4 * MAX_SETTINGS_BYTES
"""Comments and layout make a file larger than the settings in it."""
_NOT_UTF8 = re.compile("[\0\udc80-\udcff]")
"""A byte that did not decode, or a NUL: UTF-16 can decode without error, and is full of them."""
_LOOKALIKES = {
    "\u201c\u201d\u2018\u2019": "a curly quote",
    "\u00a0\u200b": "an invisible special space",
}
_FOREIGN_SYNTAX = {
    "```": "Take out the code fence around the file.",
    "//": "Take out this comment. JSON has none, and in TOML one starts with #.",
}


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return decode(file.read(_MAX_FILE_BYTES + 1), str(path))
    except OSError as error:
        raise BadInput(f"Cannot read {path}: {error.strerror}.") from None


def decode(content: bytes, source: str) -> str:
    if len(content) > _MAX_FILE_BYTES:
        raise BadInput(f"{source} is over the limit of {MAX_SETTINGS_BYTES:,} bytes.")
    text = content.decode("utf-8-sig", "surrogateescape")
    if bad := _NOT_UTF8.search(text):
        line = text.count("\n", 0, bad.start()) + 1
        raise BadInput(f"{source}: line {line} is not UTF-8 text. Save the file as UTF-8.")
    return re.sub(r"\r+\n|\r", "\n", text).removeprefix("\ufeff")


def read_document(path: Path) -> Document:
    return parse_document(read_text(path), str(path))


def parse_document(text: str, source: str) -> Document:
    document = parse(text, source)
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
    """So that the code that reads the document can recurse safely."""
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
    """By default `json` keeps the last of two, so a limit could be lost without warning."""
    for key, uses in Counter(key for key, _ in pairs).items():
        if uses > 1:
            raise ValueError(f"the key `{one_line(key)}` is given twice.")
    return dict(pairs)


def _offending_line(text: str, error: str) -> str:
    """The line that a parser's error names, and hints at the usual causes."""
    found, lines = re.search(r"line (\d+),? column (\d+)", error), text.split("\n")
    if not text.strip():
        return ". The file is empty."
    if not found or int(found[1]) > len(lines):
        return ""
    line, column = lines[int(found[1]) - 1], int(found[2]) - 1
    hints = [f"It holds {name}." for chars, name in _LOOKALIKES.items() if set(chars) & set(line)]
    if "\\" in line:
        hints.append("In double quotes a backslash starts an escape; single quotes keep it.")
    hints += [hint for start, hint in _FOREIGN_SYNTAX.items() if line.startswith(start, column)]
    before = "\n".join([*lines[: int(found[1]) - 1], line[:column]])
    if before.rstrip().endswith(",") and line.startswith(("]", "}"), column):
        hints.append("Take out the comma before this bracket.")
    return "\n  ".join(["", one_line(line[column - 60 :] if column > 90 else line), *hints])
