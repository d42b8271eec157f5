"""Stand-ins for all that a step could write to or reach, so that a replay changes nothing."""

from collections.abc import Iterable, Mapping
from typing import NoReturn

import zstandard

from activities.step.context import StepContext
from nightcrew.core.errors import BadInput
from nightcrew.core.fold.run import apply
from nightcrew.core.limits.rates import Traffic
from nightcrew.core.limits.spend import Spend
from nightcrew.core.redaction import Secrets
from nightcrew.core.state.events import Event, Record
from nightcrew.core.state.pins import Pins
from nightcrew.core.state.run import Run
from nightcrew.core.values import BlobId
from nightcrew.intake.prompt_folders import prompts_for
from nightcrew.journal.blobs import Blob, blob_id
from nightcrew.journal.ledger import Ledger, Reservation
from nightcrew.journal.store import Journal, Transaction
from nightcrew.rewind.recordings import Recording


class NeedsIO(Exception):
    """The code needs a model, a sandbox or a server here, so the recorded result is used."""


class ReplayJournal(Journal):
    """A journal of blobs alone: the recording's, and those that today's code has just made."""

    def __init__(self, recording: Recording, bottled: bool = True) -> None:
        self._recording, self._bottled = recording, bottled
        self._prompts: dict[BlobId, bytes] = {}
        self.made: dict[BlobId, bytes] = {}

    def blob(self, id: BlobId, known: Mapping[BlobId, bytes] | None = None) -> bytes:
        if id in self._prompts:
            return self._prompts[id]
        return self.made[id] if id in self.made else self._recording.blob(id)

    def todays_prompts(self, pins: Pins) -> BlobId:
        if pins.settings.prompts and self._bottled:  # Its folder is on someone else's machine.
            return pins.prompts
        try:
            prompts = prompts_for(pins.settings).encode()
        except BadInput as error:
            raise BadInput(f"{error}\n--pinned-prompts replays without the folder.") from None
        self._prompts[blob_id(prompts)] = prompts
        return blob_id(prompts)

    def keep(self, blob: Blob) -> BlobId:
        self.made[blob.id] = zstandard.decompress(blob.data)
        return blob.id


class DryRunTransaction(Transaction):
    """It collects the events that it is given, and stores nothing."""

    def __init__(self, run: Run, now: float, journal: ReplayJournal) -> None:
        self.now, self.ledger, self.folds = now, _EmptyLedger(), {run.id: run}
        self.events: list[Event] = []
        self._blobs = journal

    def put(self, blob: Blob) -> BlobId:
        return self._blobs.keep(blob)

    def append(self, id: str, new: Iterable[Event]) -> Run:
        for event in new:
            run = self.folds[id]
            self.folds[id] = apply(run, Record(id, run.seq + 1, self.now, event))
            self.events.append(event)
        return self.folds[id]


class _EmptyLedger(Ledger):
    """Rates, breakers and the day's budget depended on other runs, and are taken as recorded."""

    def __init__(self) -> None:
        self._now = 0

    def _calls(self, query: object, **values: object) -> list[Reservation]:
        return []

    def reserve(self, reservation: Reservation) -> None:
        pass

    def traffic(self, endpoint: str) -> Traffic:
        return Traffic(0, 0, 0, None)

    def day(self, day: str) -> Spend:
        return Spend()

    def _state(self, circuit: str) -> str:
        return "{}"

    def _set_state(self, circuit: str, state: object) -> None:
        pass


class OfflineStepContext(StepContext):
    def _needs_io(self) -> NoReturn:
        raise NeedsIO

    variables = repository = mirror = workspaces = property(_needs_io)
    secrets = Secrets()
