"""Turning ids and briefs into names that git and the file system accept."""

import re
import unicodedata

from nightcrew.core.values import digest

PARTIAL_SUFFIX = ".partial"
_SAFE = re.compile(r"[A-Za-z0-9_](?:[A-Za-z0-9_-]|\.(?!\.|$|lock$|partial$)){0,79}")


def is_safe(name: str) -> bool:
    return _SAFE.fullmatch(name) is not None


def safe_name(run: str) -> str:
    """A run's id as it appears in branches and folders. Distinct ids stay distinct."""
    if is_safe(run):
        return run
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", run).strip("-")[:60] or "run"
    return f"{stem}-{digest(run, length=8)}"


def folded(name: str) -> str:
    """The same for names that macOS takes for one: it ignores letter case and Unicode form."""
    return unicodedata.normalize("NFC", name.casefold())


def branch_name(run: str, task: str) -> str:
    return f"nightcrew/{safe_name(run)}/{task}"


def task_id_for(brief: str) -> str:
    """An id made of the brief's first words."""
    letters = unicodedata.normalize("NFKD", brief[:200]).encode("ascii", "ignore").decode()
    return "-".join(re.findall(r"[a-z0-9]+", letters.lower())[:4])[:40].strip("-") or "task"
