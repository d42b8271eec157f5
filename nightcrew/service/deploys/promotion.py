"""Which build should take new work."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

_LONG_POLL = 90
"""An idle worker asks for work once a minute."""
_FIRST_POLL = 10
"""A server that has just started knows of no worker."""


@dataclass
class LiveBuilds:
    """Which builds still poll for work. It never compares this host's clock with the server's."""

    _seen: dict[str, tuple[float | None, float]] = field(default_factory=dict)
    """Each build's last poll by the server's clock, and when this worker first saw that poll."""

    def newest(
        self, own: str, known: Sequence[str], polls: Mapping[str, float], now: float
    ) -> str | None:
        """`known` is newest first. An old worker that restarts thus takes nothing back."""
        for build in known:
            if build not in self._seen or self._seen[build][0] != polls.get(build):
                self._seen[build] = (polls.get(build), now)
        return next((build for build in known if build == own or self._lives(build, now)), None)

    def _lives(self, build: str, now: float) -> bool:
        poll, since = self._seen[build]
        return now - since < (_FIRST_POLL if poll is None else _LONG_POLL)
