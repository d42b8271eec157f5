"""The signals that a run has received and not yet recorded in the journal."""

from itertools import accumulate

from temporalio import workflow
from temporalio.common import RawValue

from activities.bookkeeping import Signal

_LONGEST_SIGNAL = 150_000  # Characters. At up to six bytes each, they fit in one payload.
_SIGNALS_AT_ONCE = 50


class Inbox:
    def __init__(self) -> None:
        self.signals: list[Signal] = []
        self._woken = False
        self._received = 0

    @property
    def has_news(self) -> bool:
        return self._woken or bool(self.signals)

    def wake(self) -> None:
        """The journal holds a command that the run has not yet acted on."""
        self._woken = True

    def add(self, name: str, payload: str | None) -> None:
        self.signals.append(self.keyed(name, payload))

    def keyed(self, name: str, payload: str | None) -> Signal:
        self._received += 1
        key = f"{workflow.info().run_id}/{self._received}"
        return Signal(name=name[:200], payload=payload and payload[:_LONGEST_SIGNAL], key=key)

    def take(self) -> tuple[Signal, ...]:
        """The oldest signals, as many as one payload holds."""
        sizes = accumulate(len(signal.payload or "") for signal in self.signals[:_SIGNALS_AT_ONCE])
        fitting = sum(size <= _LONGEST_SIGNAL for size in sizes)
        taken, self.signals = self.signals[:fitting], self.signals[fitting:]
        self._woken = False
        return tuple(taken)


def as_text(value: RawValue) -> str:
    return value.payload.data.decode(errors="replace") or "null"
