"""The audit log: who decided what, when, and on which evidence."""

from datetime import UTC, datetime

from pydantic import JsonValue

from nightcrew.core.limits.budgets import describe_top_up
from nightcrew.core.settings import Allowance
from nightcrew.core.state import events as e
from nightcrew.core.state.batches import BatchPlace
from nightcrew.core.state.run import Request, Run
from nightcrew.core.values import Value
from nightcrew.journal.store import Journal


class Evidence(Value):
    request: str
    kind: str
    task: str | None
    summary: str
    commit: str | None
    patch_id: str | None
    tests: str | None
    review: str | None
    command: str | None
    flags: tuple[str, ...]


class Added(Value):
    budget: str
    """See `core.limits.budgets.account`."""
    amount: Allowance

    @property
    def text(self) -> str:
        scope, _, name = self.budget.partition(":")
        whose = f"the budget of {scope} {name}" if name else f"the {scope}'s budget"
        return f"added {describe_top_up(self.amount)} to {whose}"


class MergedInBatch(Value):
    """The approved change was tested with these others, and landed with them."""

    commit: str
    tested_at: str
    others: tuple[str, ...]
    tests: str

    @property
    def text(self) -> str:
        return (
            f"merged as {self.commit} in one batch with {', '.join(self.others)}; "
            f"tests {self.tests} at {self.tested_at}"
        )


class Entry(Value):
    t: datetime
    run: str
    by: str | None
    via: str
    word: str
    said: JsonValue
    ignored: str | None = None
    """Why nothing came of it."""
    evidence: Evidence | None = None
    added: tuple[Added, ...] = ()
    batch: MergedInBatch | None = None


def audit(journal: Journal, run: Run) -> list[Entry]:
    entries: list[Entry] = []
    for record in journal.records(run.id):
        event = record.event
        if record.seq > run.seq:  # It may answer a request that `run` does not hold yet.
            break
        if isinstance(event, e.CommandRecorded | e.CommandIgnored):
            entries.append(_entry(run, event, datetime.fromtimestamp(record.t, UTC)))
        elif isinstance(event, e.ToppedUp):  # It follows its command, in the same transaction.
            added = Added(budget=event.account, amount=event.amount)
            entries[-1] = entries[-1].but(added=(*entries[-1].added, added))
        elif isinstance(event, e.Merged) and event.batch:
            _note_batch(entries, event.task, event.batch)
    return entries


def _note_batch(entries: list[Entry], task: str, place: BatchPlace) -> None:
    """On the approval that let the task merge, which is its latest."""
    tests = f"{place.tests.command}: {place.tests.outcome}"
    batch = MergedInBatch(
        commit=place.commit, tested_at=place.tip, others=place.others, tests=tests
    )
    for index, entry in reversed(list(enumerate(entries))):
        if (seen := entry.evidence) and (seen.kind, seen.task) == ("merge", task):
            entries[index] = entry.but(batch=batch)
            return


def _entry(run: Run, event: e.CommandRecorded | e.CommandIgnored, t: datetime) -> Entry:
    entry = Entry(t=t, run=run.id, by=event.by, via=event.via, word=event.name, said=None)
    if isinstance(event, e.CommandIgnored):
        return entry.but(said=event.payload, ignored=event.reason)
    id = event.word.get("request") if isinstance(event.word, dict) else None
    evidence = _evidence(run.requests[id]) if isinstance(id, str) else None
    return entry.but(said=event.word, evidence=evidence)


def _evidence(request: Request) -> Evidence:
    asked, round = request.opened, request.opened.round
    return Evidence(
        request=asked.id,
        kind=asked.about,
        task=asked.task,
        summary=asked.summary,
        commit=asked.commit,
        patch_id=round.change.patch_id if round else None,
        tests=f"{round.tests.command}: {round.tests.outcome}" if round and round.tests else None,
        review="accepted" if round and round.verdict and round.verdict.accept else None,
        command=request.command,
        flags=asked.flags,
    )


def describe_entry(entry: Entry) -> str:
    when = entry.t.astimezone().strftime("%Y-%m-%d %H:%M:%S")
    said = entry.said
    detail = " ".join(f"{k}={v}" for k, v in said.items()) if isinstance(said, dict) else said
    lines = [f"{when}  {entry.run}  {entry.by or 'unnamed'} ({entry.via}): {entry.word} {detail}"]
    lines += (added.text for added in entry.added)
    if entry.ignored:
        lines.append(f"ignored: {entry.ignored}")
    if seen := entry.evidence:
        facts = seen.model_dump(include={"commit", "patch_id", "tests", "review", "command"})
        names = {"commit": "on top of" if seen.patch_id else "at", "patch_id": "patch id"}
        shown = "; ".join(f"{names.get(name, name)} {fact}" for name, fact in facts.items() if fact)
        lines += filter(None, [seen.summary, shown, *(f"flagged: {flag}" for flag in seen.flags)])
    if entry.batch:
        lines.append(entry.batch.text)
    # Each on one line, so that no name or reason can pass for another entry.
    return "\n    ".join(" ".join(line.split()) for line in lines)
