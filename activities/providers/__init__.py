"""The interface of a model provider. `nightcrew.core.models.providers` lists those that exist."""

import importlib
import threading
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from typing import Literal, Protocol, cast

from activities.model.transcripts import Transcript
from nightcrew.core.limits.spend import Spend
from nightcrew.core.models.messages import Reply
from nightcrew.core.models.providers import PROVIDERS
from nightcrew.core.state.events import Ending, Fault
from nightcrew.core.state.pins import Model
from nightcrew.core.state.task import Task


@dataclass(frozen=True)
class CompletionRequest:
    model: Model
    key: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    transcript: Transcript
    task: Task
    cache_key: str
    summary: bool
    idle_limit: float
    before_send: Callable[[bytes], Awaitable[None]]
    """Must be given the exact body of the request before it leaves. If it raises, none may."""
    on_progress: Callable[[int], None]
    """Given how many bytes of the reply have come."""
    likely_tokens: int = 0
    long_cache: bool = False
    conversation: str = ""
    """Names it among all that this worker may have."""
    goes_on: Callable[[], bool] | None = None
    """After the reply: whether the next call is still to come, and soon. It may block."""
    offline: bool = False
    """It is a replay, in which `before_send` raises and nothing else may be sent either."""

    @property
    def cache_ttl(self) -> Literal["5m", "1h"] | None:
        """None for a summary, which no later request repeats."""
        return None if self.summary else "1h" if self.long_cache else "5m"


@dataclass(frozen=True)
class Completion:
    reply: Reply
    usage: Spend | None
    ending: Ending = "complete"
    caveat: tuple[str, str] | None = None
    """For `doctor`: what may go wrong in a longer conversation, and how to mend it."""


class CallFailed(Exception):
    def __init__(
        self,
        fault: Fault,
        message: str,
        *,
        billed: bool = False,
        usage: Spend | None = None,
        retry_after: float | None = None,
    ) -> None:
        super().__init__(message)
        self.fault = fault
        self.billed = billed
        self.usage = usage
        """The provider's count, if it is billed and there is one."""
        self.retry_after = retry_after


class Provider(Protocol):
    """A module of this package."""

    async def complete(self, request: CompletionRequest) -> Completion:
        """Call the model once, with no retry. Raises `CallFailed`."""


_importing = threading.Lock()  # Two threads in one large import can each see the other's half.


@cache
def load_provider(name: str) -> Provider:
    if name not in PROVIDERS:
        raise ImportError(f"there is no provider `{name}`")
    with _importing:
        return cast(Provider, importlib.import_module(f"{__name__}.{PROVIDERS[name].module}"))


@cache
def load_ahead(name: str) -> None:
    """Loading takes seconds, which can pass while a command runs. The call reports any failure."""

    def load() -> None:
        with suppress(Exception):
            load_provider(name)

    threading.Thread(target=load, daemon=True).start()
