"""Durations as people write them, and the time of day at which a run pauses."""

import re
from datetime import datetime, time, timedelta
from typing import Annotated

from pydantic import BeforeValidator, Field

from nightcrew.core.errors import BadInput
from nightcrew.core.text import one_line

_UNITS = {"d": 86_400, "h": 3_600, "m": 60, "s": 1, "ms": 0.001}
_PART = r"(\d+(?:\.\d+)?)\s*(ms|[dhms])\s*"
_YEAR = 365 * 86_400


def parse_duration(written: object) -> float:
    if isinstance(written, int | float) and not isinstance(written, bool):
        return written
    text = written.strip().lower() if isinstance(written, str) else ""
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    if re.fullmatch(f"(?:{_PART})+", text):
        return sum(float(amount) * _UNITS[unit] for amount, unit in re.findall(_PART, text))
    raise ValueError(f'{written!r} is not a duration; write "90s", "10m", "1h30m" or seconds')


def parse_duration_option(option: str, written: str) -> float:
    try:
        return parse_duration(written)
    except ValueError as error:
        raise BadInput(f"{option}: {one_line(str(error), 200)}.") from None


Duration = Annotated[float, BeforeValidator(parse_duration), Field(gt=0, le=_YEAR)]


def format_duration(seconds: float) -> str:
    if seconds < 10:
        return f"{round(seconds, 1):g}s"
    minutes, rest = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    parts = [(hours, "h"), (minutes, "m"), (0 if hours else rest, "s")]
    return "".join(f"{amount}{unit}" for amount, unit in parts if amount)


def format_latency(seconds: float) -> str:
    return f"{seconds * 1000:.0f}ms" if seconds < 1 else format_duration(seconds)


def _parse_time_of_day(written: object) -> time:
    if isinstance(written, time):
        return written
    text = written.strip() if isinstance(written, str) else ""
    if re.match(r"\d\d?:\d\d", text):
        try:
            return time.fromisoformat(text if text[2] == ":" else f"0{text}")
        except ValueError:
            pass
    raise ValueError(f'{written!r} is not a time of day; write it like "07:00"')


TimeOfDay = Annotated[time, BeforeValidator(_parse_time_of_day)]


def next_occurrence(of: time, after: float) -> float:
    """The first moment past `after` at which the clock shows `of`."""
    start = datetime.fromtimestamp(after, of.tzinfo)
    moment = datetime.combine(start.date(), of)
    return (moment if moment > start else moment + timedelta(days=1)).timestamp()
