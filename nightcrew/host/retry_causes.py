"""Why a run's work is being retried. It is kept in a file, since the journal may be the cause."""

import time
from contextlib import suppress
from pathlib import Path

from nightcrew.core.names import safe_name
from nightcrew.core.redaction import Secrets
from nightcrew.core.text import encodable, one_line
from nightcrew.host.files import write_atomically
from nightcrew.host.home import Home

_FRESH = 90
"""Seconds. While the cause lasts, each attempt reports it again."""


def note_retry_cause(home: Home, run: str, what: str) -> None:
    with suppress(OSError):
        _file(home, run).parent.mkdir(mode=0o700, exist_ok=True)
        write_atomically(_file(home, run), one_line(Secrets().redact(encodable(what)), 1_000))


def clear_retry_cause(home: Home, run: str) -> None:
    with suppress(OSError):
        _file(home, run).unlink()


def retry_cause_of(home: Home, run: str) -> str | None:
    if full := home.waiting_for_disk():
        return full
    with suppress(OSError):
        if time.time() - (file := _file(home, run)).stat().st_mtime < _FRESH:
            return f"The run is held up, and tries again by itself: {file.read_text('utf-8')}"
    return None


def _file(home: Home, run: str) -> Path:
    return home.path / "troubles" / safe_name(run)
