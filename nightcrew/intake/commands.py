"""Submitting a command from the CLI or the web page: record it, then wake the run."""

from collections.abc import Iterable, Mapping
from contextlib import suppress

from nightcrew.core.approvals.commands import parse_command
from nightcrew.core.approvals.decisions import decide
from nightcrew.core.errors import BadInput, Problem, Unavailable
from nightcrew.intake.pinning import Pinned
from nightcrew.intake.reload import reconfigure
from nightcrew.journal import outbox
from nightcrew.journal.commands import record_command
from nightcrew.service.embedded.control import upgrade_if_outdated
from nightcrew.service.session import BaseSession, login

_RESTARTS_WORK = ("resume", "retry")


def submit_command(
    session: BaseSession,
    id: str,
    name: str,
    fields: Mapping[str, object],
    pinned: Pinned | None = None,
) -> list[str] | None:
    """Record a command, or refuse it and record only that. Returns what new settings changed."""
    payload = {"by": login()} | {key: value for key, value in fields.items() if value is not None}
    command = parse_command(name, payload)
    pins = pinned.pins if pinned else session.journal.run(id).pins
    if pinned:
        upgrade_if_outdated(session.home)
    workers = None
    if name != "stop":  # Workers read that in the journal, and it must wait for nothing.
        with suppress(BadInput):  # Start no service for a command that will be refused.
            decide(session.journal.run(id), command)
            session.begin_service()
        # A worker may act on the command at once, so it must have the key first.
        session.send_variables(id, pins, path=name in _RESTARTS_WORK)
        workers = session.workers
    changes = None
    with session.journal.write() as tx:
        if pinned:
            decide(tx.run(id), command)
            changes = reconfigure(tx, id, pinned)
        refusal = record_command(tx, id, name, payload, via=session.via)
        if workers and not refusal:
            outbox.add(tx.connection, id, workers)
    if refusal:
        raise BadInput(refusal)
    return changes


def submit_to_each(
    session: BaseSession, ids: Iterable[str], name: str, by: str, problems: list[str]
) -> list[str]:
    """The runs that took the command. Why the others did not is added to `problems`."""
    taken = []
    for id in ids:
        try:
            submit_command(session, id, name, {"by": by})
            taken.append(id)
        except Problem as problem:
            problems.append(f"Run {id}: {problem}")
    return taken


def wake_run(session: BaseSession, id: str, name: str) -> None:
    try:
        session.wake(id, path=name in _RESTARTS_WORK)
    except Unavailable as error:
        session.warn(
            f"{error}\nYour command is recorded all the same. A worker acts on it once it can."
        )
