"""Keeping the service's logs short. The supervisor and the workers both do it."""

import os
from pathlib import Path

from nightcrew.core.sizes import MB
from nightcrew.host.files import private_opener, try_lock

_LOGS = ("supervisor", "temporal", "worker")
_LOG_BYTES = 10 * MB


def trim_logs(folder: Path) -> None:
    """A long log's end becomes NAME.old.log. It is emptied in place, as its writer has it open."""
    for path in filter(Path.exists, (folder / f"{name}.log" for name in _LOGS)):
        if (lock := try_lock(path)) is not None:  # Or another process is trimming it.
            try:
                _trim(path)
            finally:
                os.close(lock)


def _trim(path: Path) -> None:
    about = path.stat()
    # By blocks too, since a writer that does not append leaves a hole after this.
    if min(about.st_size, about.st_blocks * 512) > _LOG_BYTES:
        with path.open("r+b") as log:
            log.seek(-_LOG_BYTES, os.SEEK_END)
            end = log.read()
            log.truncate(0)
        with open(path.with_suffix(".old.log"), "wb", opener=private_opener) as old:
            old.write(end)
