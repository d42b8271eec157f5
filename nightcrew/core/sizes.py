"""Sizes as people write them. A GB is 1,024 MB, as it is for Docker and the JVM."""

import re
from typing import Annotated

from pydantic import BeforeValidator

MB, GB = 2**20, 2**30
_UNITS = {"T": 2**40, "G": GB, "M": MB, "K": 2**10}
_LEAST, _MOST = 16 * MB, 2**50


def parse_size(written: object) -> int:
    text = written.strip().upper() if isinstance(written, str) else ""
    if found := re.fullmatch(r"(\d{1,20}(?:\.\d+)?) *([KMGT])(?:I?B)?", text):
        size = int(float(found[1]) * _UNITS[found[2]])
    elif type(written) is int and written >= _LEAST:  # Bytes, as it is stored.
        size = written
    else:
        raise ValueError(f'{written!r} is not a size; write it like "512MB" or "1.5GB"')
    if not _LEAST <= size <= _MOST:
        raise ValueError(f"must be from {format_size(_LEAST)} to {format_size(_MOST)}")
    return size


Size = Annotated[int, BeforeValidator(parse_size)]


def format_size(size: float) -> str:
    unit = next((unit for unit in _UNITS if size >= _UNITS[unit]), "K")
    amount = size / _UNITS[unit]
    return f"{round(amount, 1 if amount < 100 else None):g} {unit}B"
