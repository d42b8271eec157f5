"""What a kind of request must say. It needs `answers`; the rest have defaults."""

from dataclasses import dataclass
from typing import Literal, Protocol

from nightcrew.core.approvals.commands import Reject
from nightcrew.core.state.events import Event, RequestOpened
from nightcrew.core.state.run import Run
from nightcrew.core.values import BlobId

Answer = Literal["inbox", "approve", "answer", "reject", "final", "top-up", "resume", "reload"]
"""`views.report.cards` spells each as a command line, and the web page shows it as a button."""


@dataclass(frozen=True)
class Explanation:
    """The first section of a request's card."""

    title: str
    paragraphs: tuple[str, ...] = ()
    command: str | None = None
    output: BlobId | None = None


class Kind(Protocol):
    withdrawn_on_resume: bool = False
    """If so, its tasks try again on `resume`, and ask again if the cause is still there."""

    def answers(self, request: RequestOpened) -> dict[Answer, str]:
        """The answers on offer, and what each does."""

    def explain(self, run: Run, request: RequestOpened) -> Explanation | None:
        return None

    def on_approve(self, run: Run, request: RequestOpened) -> list[Event]:
        """What an approval records, besides closing the request and waking its tasks."""
        return []

    def on_reject(self, run: Run, request: RequestOpened, reject: Reject) -> list[Event]:
        """The same for a rejection."""
        return []
