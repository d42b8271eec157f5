"""The ways in which a request to a forge can fail, sorted by who must act."""

from collections.abc import Iterator
from contextlib import contextmanager

from nightcrew.core.errors import Problem


class ForgeError(Problem):
    """The same request would fail in the same way."""

    status: int | None = None


class Invalid(ForgeError):
    """The forge understood the request, and will not do it."""


class Denied(ForgeError):
    """The token is missing or bad, or may not see or do this. A forge may not say which."""


class Outage(ForgeError):
    """There was no usable answer. The request may have taken effect all the same."""


class RateLimited(ForgeError):
    def __init__(self, message: str, seconds: float) -> None:
        super().__init__(message)
        self.seconds = seconds


@contextmanager
def if_forbidden(advice: str) -> Iterator[None]:
    """Adds what the forge's own refusal leaves unsaid."""
    try:
        yield
    except Denied as error:
        if error.status != 403:
            raise
        advised = Denied(f"{error} {advice}")
        advised.status = error.status
        raise advised from None


class IgnoreStatus:
    """Like `contextlib.suppress`, for a forge's refusal with one of these HTTP statuses."""

    def __init__(self, *statuses: int) -> None:
        self._statuses = statuses

    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> bool:
        return isinstance(error, ForgeError) and error.status in self._statuses
