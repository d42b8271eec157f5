"""What a provider is asked and answers. Each is one module with an `ask`, loaded when used."""

import importlib
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from activities.model.transcripts import Transcript
from nightcrew.core.limits.spend import Spend
from nightcrew.core.models.messages import Reply
from nightcrew.core.models.providers import HOSTED
from nightcrew.core.state.events import Ending, Fault
from nightcrew.core.state.pins import Model
from nightcrew.core.state.task import Task


@dataclass(frozen=True)
class Question:
    model: Model
    key: str
    transcript: Transcript
    task: Task
    cache_key: str
    summary: bool
    idle_limit: float
    sending: Callable[[bytes], Awaitable[None]]
    """Given the exact body of the request, before it leaves."""
    receiving: Callable[[int], None]
    """Given how many bytes of the reply have come."""


@dataclass(frozen=True)
class Answer:
    reply: Reply
    usage: Spend | None
    ending: Ending = "complete"


class CallFailed(Exception):
    def __init__(
        self, fault: Fault, message: str, *, billed: bool = False, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.fault = fault
        self.billed = billed
        self.retry_after = retry_after


Provider = Callable[[Question], Awaitable[Answer]]
_importing = threading.Lock()  # Two threads in one large import can each see the other's half.


@cache
def load_provider(name: str) -> Provider:
    module = HOSTED[name].module if name in HOSTED else name
    with _importing:
        ask: Provider = importlib.import_module(f"{__name__}.{module}").ask
    return ask


@cache
def load_ahead(name: str) -> None:
    """It takes seconds, which can pass while a command runs. The call will report any failure."""

    def load() -> None:
        with suppress(Exception):
            load_provider(name)

    threading.Thread(target=load, daemon=True).start()
