"""Every task that an issue became. A run is read again only if it has had an event since."""

from sqlalchemy import func, select

from nightcrew.core.schedules.issue_tasks import IssueTask, issue_tasks
from nightcrew.core.state.events import CommandRecorded, Record, decode_event
from nightcrew.journal.db.schema import events, runs
from nightcrew.journal.store import Journal

_LAST_EVENT = select(func.max(events.c.seq)).where(events.c.run == runs.c.id).scalar_subquery()
_RUNS = select(runs.c.id, _LAST_EVENT).order_by(runs.c.started.desc())


class IssueIndex:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._read: dict[str, tuple[int, list[IssueTask]]] = {}

    def by_run(self) -> dict[str, list[IssueTask]]:
        """Newest first."""
        found = {}
        for id, seq in self._journal.ask(lambda connection: connection.execute(_RUNS).all()):
            if id not in self._read or self._read[id][0] != seq:
                self._read[id] = seq, list(issue_tasks(self._journal.run(id), self._commands(id)))
            found[id] = self._read[id][1]
        return found

    def _commands(self, id: str) -> list[Record]:
        theirs = select(events).where(events.c.run == id, events.c.kind == CommandRecorded.kind)
        rows = self._journal.ask(lambda c: c.execute(theirs.order_by(events.c.seq)).all())
        return [
            Record(id, seq, t, decode_event(kind, v, body)) for _, seq, t, kind, v, body in rows
        ]
