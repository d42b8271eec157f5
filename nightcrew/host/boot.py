"""An id that changes each time this machine boots."""

from functools import cache
from pathlib import Path


@cache
def boot_id() -> str:
    """Empty where the kernel gives none."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""
