"""How long to wait before a failed call is tried again."""

from nightcrew.core.settings import Retry


def backoff(retry: Retry, failures: int) -> float:
    """The wait after this many failures in a row, before jitter."""
    return min(retry.backoff * 2.0 ** min(failures - 1, 40), max(retry.max_backoff, retry.backoff))
