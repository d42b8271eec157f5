"""Telling one start of this machine from the next."""

from functools import cache
from pathlib import Path


@cache
def boot_id() -> str:
    """Empty where the kernel gives none."""
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    except OSError:
        return ""
