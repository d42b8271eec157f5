"""Starting a fork: one task, from a checkpoint, with one thing amended."""

from collections.abc import Iterator, Mapping
from itertools import count

from nightcrew.core.approvals.decisions import find_in_backlog
from nightcrew.core.errors import BadInput
from nightcrew.core.planning.dependencies import unreleased
from nightcrew.core.settings import Settings
from nightcrew.core.state import events as e
from nightcrew.core.state.past import Past
from nightcrew.core.state.run import Run
from nightcrew.core.text import listed, one_line
from nightcrew.intake.new_run import check_branches, check_distinct, check_id
from nightcrew.journal.blobs import Blob
from nightcrew.journal.store import Journal
from nightcrew.rewind.amendments import Amendment, Fork, amend, check_amendment

_NOT_INHERITED = e.StepStarted | e.ModelSent | e.TaskHeld | e.TaskBlocked | e.TaskDropped


def free_id(journal: Journal, origin: Run) -> str:
    ids = (f"{origin.id[:200]}-fork-{n}" for n in count(1))
    return next(id for id in ids if journal.find(id) is None)


def plan_fork(
    journal: Journal, past: Past, amendment: Amendment, variables: Mapping[str, str]
) -> Fork:
    check_amendment(amendment)
    find_in_backlog(past.run, past.task.id)
    if held := unreleased(journal.run(past.run.id), past.task):
        raise BadInput(
            f"{past.checkpoint} builds on work of {listed(held)} that has not been approved, "
            "and a fork's branch would contain it. Approve that first, or use `checkout`."
        )
    fork = Fork(past, past.run.pins.but(settings=_settings(past), source=None))
    amend(journal, fork, amendment, variables)
    fork.blobs.append(written := Blob.of(fork.pins.settings.model_dump_json()))
    fork.pins = fork.pins.but(written=written.id)
    return fork


def check_id_is_free(journal: Journal, fork: Fork, id: str, variables: Mapping[str, str]) -> None:
    check_id(id)
    _check_new(journal.find(id))
    check_branches(id, fork.pins, variables)


def open_fork(journal: Journal, id: str, fork: Fork, by: str, via: str) -> Run:
    past, turn = fork.past, fork.past.checkpoint.turn
    forked = e.RunForked(
        origin=past.run.id,
        task=past.task.id,
        turn=turn,
        amended=fork.amended,
        detail=one_line(fork.detail, 300),
        before=past.task.spent,
    )
    fields = forked.model_dump(exclude={"before"}, exclude_defaults=True)
    command = e.CommandRecorded(name="fork", by=by, via=via, word=fields, keys=())
    events = [e.RunStarted(pins=fork.pins), *_inherited(past), command, *fork.events, forked]
    with journal.write() as tx:
        _check_new(tx.find(id))
        check_distinct(tx, id)
        tx.run(past.run.id).check_unpruned("forked")  # `prune` may have come since it was read.
        for blob in fork.blobs:
            tx.put(blob)
        return tx.append(id, events)


def _check_new(run: Run | None) -> None:
    if run:
        raise BadInput(f"Run {run.id} exists. Choose another --id, or leave it out.")


def _inherited(past: Past) -> Iterator[e.Inherited]:
    for record in past.records:
        event = record.event
        if isinstance(event, e.Inherited):
            yield event
        elif isinstance(event, e.TaskEvent | e.ForkEvent) and not isinstance(event, _NOT_INHERITED):
            yield e.Inherited.wrap(event, record.t)


def _settings(past: Past) -> Settings:
    """The origin's, less all that could reach beyond a branch without a person's approval."""
    settings, task = past.run.settings, past.task
    stacked = task.stacked_base  # A merge would bring other tasks' work with it.
    return settings.but(
        tasks=(task.spec.but(after=()),),
        deliver="branch" if stacked else settings.deliver,
        gate=settings.gate.but(pull_requests=True),
        effects=(),
        follow=None,
    )
