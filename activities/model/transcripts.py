"""Conversations kept parsed between turns, so that a turn reads only what is new."""

from dataclasses import dataclass, field

from activities.runtime.this_worker import this_worker
from nightcrew.core.models.messages import Message, Reply, decode_message
from nightcrew.core.state.agents import Conversation
from nightcrew.core.values import BlobId, Role

_KEPT = 256


@dataclass
class Transcript:
    ids: tuple[BlobId, ...] = ()
    messages: list[Message] = field(default_factory=list)
    cache: object = None
    """For the provider: what it made of the earlier messages."""
    request: tuple[BlobId, bytes] | None = None
    """The last one sent. The next is stored as its difference from that."""
    newest: list[bytes] = field(default_factory=list)
    """The last reply and what has been added since, as they are stored."""

    @property
    def answered(self) -> int:
        """The count of messages up to the last reply."""
        counts = range(len(self.messages), 0, -1)
        return next((n for n in counts if isinstance(self.messages[n - 1], Reply)), 0)


_transcripts: dict[tuple[str, str, Role], Transcript] = {}


def load(run: str, task: str, role: Role, conversation: Conversation) -> Transcript:
    journal, ids = this_worker().journal, conversation.messages
    old = _transcripts.pop((run, task, role), Transcript())
    if ids[: len(old.ids)] != old.ids:
        old = Transcript()
    added = [journal.blob(id) for id in ids[len(old.ids) :]]
    new = Transcript(ids, [*old.messages, *map(decode_message, added)], old.cache, old.request)
    new.newest = (old.newest + added)[max(new.answered - 1, 0) - len(ids) :]
    if conversation.request and (new.request is None or new.request[0] != conversation.request):
        new.request = (conversation.request, journal.blob(conversation.request))
    _transcripts[run, task, role] = new
    for key in list(_transcripts)[:-_KEPT]:
        _transcripts.pop(key, None)
    return new


def forget(run: str, task: str) -> None:
    for key in list(_transcripts):
        if key[:2] == (run, task):
            _transcripts.pop(key, None)
