"""The journal: append events, read them back, and keep each run's fold up to date."""

import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, TypeVar

from sqlalchemy import Connection, bindparam, func, insert, select, update

from nightcrew.core.errors import BadInput
from nightcrew.core.fold.run import apply
from nightcrew.core.limits.spend import Spend
from nightcrew.core.state.events import (
    Event,
    Record,
    RequestOpened,
    StepFact,
    check_known,
    decode_event,
    encode_event,
)
from nightcrew.core.state.run import Run
from nightcrew.core.text import one_line, suggest
from nightcrew.core.values import BlobId
from nightcrew.host.journal_url import JournalUrl
from nightcrew.journal import state_cache
from nightcrew.journal.blobs import Blob, read_blob, write_blob
from nightcrew.journal.daily_limit import utc_day
from nightcrew.journal.db.database import NOT_NOW, dialect, open_database
from nightcrew.journal.db.postgres import ConnectionLost
from nightcrew.journal.db.schema import events, identity, requests, runs
from nightcrew.journal.ledger import Ledger

T = TypeVar("T")
_FOLDS_KEPT = 64
_WORTH_STORING = 500
_OUTAGE = 2.0
"""A writer that was blocked for this long assumes that all the others were too."""
_APPEND = insert(events)
_SINCE = (
    select(events)
    .where(events.c.run == bindparam("run"), events.c.seq > bindparam("seq"))
    .order_by(events.c.seq)
)


class _Fold(NamedTuple):
    run: Run
    seen: float
    """When this process last knew it to be current."""


class Journal:
    """Safe to share between threads, and to open from many processes."""

    def __init__(self, place: Path | JournalUrl) -> None:
        self._engine = open_database(place)
        self._folds: OrderedDict[str, _Fold] = OrderedDict()
        self._folds_lock = threading.Lock()
        self._write_lock = threading.Lock()  # Threads queue here, not in SQLite's polling.
        self._kept_out_since: float | None = None

    def close(self) -> None:
        self._engine.dispose()

    @cached_property
    def id(self) -> str:
        """Tells this journal from any other, however each is reached. A backup keeps it."""
        return str(self.ask(lambda connection: connection.scalar(select(identity.c.id))))

    def now(self) -> float:
        """The time by the clock that stamps the events, which may not be this host's."""
        return self.ask(lambda connection: dialect(connection).now(connection))

    def read(self) -> Connection:
        return self._engine.connect()

    def ask(self, question: Callable[[Connection], T]) -> T:
        """A read, which is made again if the connection is lost under it."""
        with suppress(ConnectionLost), self.read() as connection:
            return question(connection)
        with self.read() as connection:
            return question(connection)

    @contextmanager
    def write(self, now: float | None = None) -> Iterator["Transaction"]:
        """All or nothing, alone among writers, and on disk by the time that it returns."""
        with self._write_lock:
            self._kept_out_since = since = self._kept_out_since or time.monotonic()
            with self._engine.connect() as connection:
                dialect(connection).begin_writing(connection)
                self._kept_out_since = None
                now = dialect(connection).now(connection) if now is None else now
                transaction = Transaction(self, connection, now)
                if time.monotonic() - since > _OUTAGE:
                    transaction.ledger.renew_all()  # Or healthy calls would count as lost.
                yield transaction
                connection.commit()
                for run in transaction.folds.values():
                    self._remember(run)

    def find(self, id: str) -> Run | None:
        run, applied = self.ask(lambda connection: self.fold(connection, id))
        if run and applied >= _WORTH_STORING:
            self._try_to_cache(run)
        return run

    def run(self, id: str) -> Run:
        if run := self.find(id):
            return run
        raise BadInput(f"There is no run `{one_line(id)}`. {suggest(id, self.run_ids(200))}")

    def cached_run(self, id: str, seconds: float) -> Run | None:
        """The run from memory, if this process has seen it within that time."""
        fold = self._folds.get(id)
        return fold.run if fold and time.monotonic() - fold.seen < seconds else None

    def run_ids(self, finished: int | None = None) -> list[str]:
        """Newest first: every unfinished run, and the latest `finished` of the others."""
        newest = select(runs.c.started, runs.c.id).order_by(runs.c.started.desc())
        rows = self.ask(
            lambda connection: [
                *connection.execute(newest.where(runs.c.finished == False)),  # noqa: E712
                *connection.execute(newest.where(runs.c.finished).limit(finished)),
            ]
        )
        return [id for _, id in sorted(map(tuple, rows), reverse=True)]

    def forks_of(self, run: str) -> list[str]:
        """Oldest first."""
        forks = select(runs.c.id).where(runs.c.origin == run).order_by(runs.c.started)
        return self.ask(lambda connection: list(connection.scalars(forks)))

    def run_of_request(self, request: str) -> Run:
        owner = select(requests.c.run).where(requests.c.id == request)
        if (id := self.ask(lambda connection: connection.scalar(owner))) is None:
            raise BadInput(
                f"There is no request `{one_line(request)}`. `nightcrew inbox` lists the open ones."
            )
        return self.run(id)

    def records(self, run: str, after: int = 0) -> Iterator[Record]:
        with suppress(ConnectionLost), self.read() as connection:
            yield from _records(connection, run, after)  # Postgres sends all before the first.
            return
        with self.read() as connection:
            yield from _records(connection, run, after)

    def blob(self, id: BlobId, known: Mapping[BlobId, bytes] | None = None) -> bytes:
        """A request is read much faster if the one before it is `known`."""
        return self.ask(lambda connection: read_blob(connection, id, known or {}))

    def text(self, id: BlobId) -> str:
        return self.blob(id).decode(errors="replace")

    def fold(self, connection: Connection, id: str) -> tuple[Run | None, int]:
        """The run as committed and, if no cached state would serve, how many events that took."""
        run = known.run if (known := self._folds.get(id)) else None
        if run is None:
            # A stored fold must not hide an event that this code does not know.
            kinds = select(events.c.kind, events.c.v).where(events.c.run == id).distinct()
            for kind, v in connection.execute(kinds).all():
                check_known(kind, v)
            run = state_cache.load_state(connection, id)
        from_nothing = run is None
        for record in _records(connection, id, run.seq if run else 0):
            run = apply(run, record)
        if run:
            self._remember(run)
        return run, run.seq if run and from_nothing else 0

    def _remember(self, run: Run) -> None:
        with self._folds_lock:
            known = self._folds.pop(run.id, new := _Fold(run, time.monotonic()))
            self._folds[run.id] = new if run.seq >= known.run.seq else known
            if len(self._folds) > _FOLDS_KEPT:
                self._folds.popitem(last=False)

    def _try_to_cache(self, run: Run) -> None:
        """An upgrade voids the cache, and a run may get no more events. A reader never waits."""
        with suppress(*NOT_NOW), self.read() as connection:
            dialect(connection).begin_writing(connection, wait=False)
            state_cache.save_state(connection, run)
            connection.commit()


def _records(connection: Connection, run: str, after: int) -> Iterator[Record]:
    with connection.execute(_SINCE, {"run": run, "seq": after}) as rows:
        for _, seq, t, kind, v, body in rows:
            yield Record(run, seq, t, decode_event(kind, v, body))


def _listing(run: Run) -> dict[str, object]:
    origin = run.fork.origin if run.fork else None
    return {
        "finished": run.finished,
        "origin": origin,
        "expires": run.expires,
        "pruned": run.pruned,
    }


class Transaction:
    def __init__(self, journal: Journal, connection: Connection, now: float) -> None:
        self.now = now
        self.ledger = Ledger(connection, now)
        self.folds: dict[str, Run] = {}
        self._journal = journal
        self.connection = connection

    def find(self, id: str) -> Run | None:
        if id not in self.folds and (run := self._journal.fold(self.connection, id)[0]):
            self.folds[id] = run
        return self.folds.get(id)

    def run(self, id: str) -> Run:
        return self.find(id) or self._journal.run(id)

    def id_in_another_case(self, id: str) -> str | None:
        alike = select(runs.c.id).where(func.lower(runs.c.id) == id.lower(), runs.c.id != id)
        return next(iter(self.connection.scalars(alike)), None)

    def put(self, blob: Blob) -> BlobId:
        return write_blob(self.connection, blob)

    def append(self, id: str, new: Iterable[Event]) -> Run:
        for event in new:
            before = self.find(id)
            record = Record(id, before.seq + 1 if before else 1, self.now, event)
            self.folds[id] = after = apply(before, record)
            row = {"run": id, "seq": record.seq, "t": record.t, "kind": event.kind, "v": event.v}
            self.connection.execute(_APPEND, row | {"body": encode_event(event)})
            self._derive(before, after, event)
        return self.run(id)

    def _derive(self, before: Run | None, run: Run, event: Event) -> None:
        execute = self.connection.execute
        if before is None:
            execute(insert(runs), {"id": run.id, "started": run.started, "finished": False})
        elif (listed := _listing(run)) != _listing(before):
            execute(update(runs).where(runs.c.id == run.id).values(listed))
        if isinstance(event, RequestOpened):
            execute(insert(requests), {"id": event.id, "run": run.id})
        if before and isinstance(event, StepFact):
            worked = run.clock.seconds - before.clock.seconds
            self.ledger.charge_day(run.pins.day_of(self.now), event.spend.but(time=worked))
            self.ledger.charge_day(utc_day(self.now), Spend(usd=event.spend.usd))
        if state_cache.is_due(run):
            state_cache.save_state(self.connection, run)
