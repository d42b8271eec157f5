"""A person's word: the signals of the `Run` workflow, and what each one changes.

The CLI and a raw Temporal signal both come through `decide`, so they behave alike.
"""

from typing import Annotated, ClassVar, Self, get_args

from pydantic import Field, model_validator

from nightcrew.core import events as e
from nightcrew.core.budgets import suggested_top_up
from nightcrew.core.errors import BadInput
from nightcrew.core.settings import Allowance
from nightcrew.core.state import Run, Task
from nightcrew.core.text import one_line, suggest
from nightcrew.core.tools import Prose
from nightcrew.core.validation import validate
from nightcrew.core.values import Value

WAKE = "wake"
"""The signal that says only that the journal has news."""

Name = Annotated[str, Field(min_length=1, max_length=200)]


class Spoken(Value):
    name: ClassVar[str]
    by: Name | None = None
    key: Name | None = None
    """A second word with the same key changes nothing."""


class Pause(Spoken):
    name = "pause"


class Resume(Spoken):
    name = "resume"


class Retry(Spoken):
    name = "retry"
    task: Name


class TopUp(Spoken, Allowance):
    name = "top_up"

    @model_validator(mode="after")
    def _adds_something(self) -> Self:
        if not any(self.given.values()):
            raise ValueError("give an amount of usd, tokens, turns, tool_calls or time")
        return self


class Approve(Spoken):
    name = "approve"
    request: Name
    by: Name


class Reject(Spoken):
    name = "reject"
    request: Name
    by: Name
    reason: Prose


Word = Pause | Resume | Retry | TopUp | Approve | Reject
WORDS: dict[str, type[Word]] = {word.name: word for word in get_args(Word)}


def parse_word(name: str, payload: object) -> Word:
    if name not in WORDS:
        raise BadInput(f"Unknown signal `{one_line(name)}`. {suggest(name, WORDS)}")
    return validate(WORDS[name], {} if payload is None else payload, name)


def decide(run: Run, word: Word) -> list[e.Event]:
    """What the word changes. Raises `BadInput` with the reason if it cannot be acted on."""
    if word.key in run.keys:
        raise BadInput(f"A word with the key `{word.key}` was heard before.")
    match word:
        case Pause():
            _check_unfinished(run)
            return [] if run.paused else [e.RunPaused(reason=f"paused by {word.by or 'a signal'}")]
        case Resume():
            _check_unfinished(run)
            return [e.RunResumed(), *_withdrawn(run.open_requests, word, "the run was resumed")]
        case Retry():
            return _retry(run, find_task(run, word.task))
        case TopUp():
            _check_unfinished(run)
            return _top_up(run, Allowance.model_validate(word.given), word)
        case Approve():
            return _approve(run, _open_request(run, word.request), word)
        case Reject():
            return _reject(run, _open_request(run, word.request), word)


def find_task(run: Run, name: str) -> Task:
    if name not in run.tasks:
        raise BadInput(f"Run {run.id} has no task `{one_line(name)}`. {suggest(name, run.tasks)}")
    return run.tasks[name]


def _check_unfinished(run: Run) -> None:
    if run.finished:
        raise BadInput(f"Run {run.id} has finished. `retry` takes a task off its shelf.")


def _open_request(run: Run, id: str) -> e.RequestOpened:
    if id not in run.requests:
        raise BadInput(
            f"Run {run.id} has no request `{id}`. `nightcrew inbox` lists the open ones."
        )
    if closed := run.requests[id].closed:
        by = f" by {closed.by}" if closed.by else ""
        why = f": {closed.reason}" if closed.reason else ""
        raise BadInput(f"Request {id} was already {closed.answer}{by}{why}.")
    return run.requests[id].opened


def _withdrawn(requests: list[e.RequestOpened], word: Word, reason: str) -> list[e.Event]:
    """Let the waiting tasks try again. If the cause still stands, they ask anew."""
    return [
        e.RequestClosed(id=r.id, answer="withdrawn", by=word.by, reason=reason) for r in requests
    ]


def _retry(run: Run, task: Task) -> list[e.Event]:
    if task.status != "shelved":
        raise BadInput(f"Task {task.id} is {task.status}; only a shelved task can be retried.")
    return [e.TaskRetried(task=task.id), *([e.RunResumed()] if run.finished else [])]


def _top_up(run: Run, amount: Allowance, word: Word) -> list[e.Event]:
    """Raise the run's budget, and each narrower or wider one that has run out of the same."""
    asking = [request for request in run.open_requests if request.about == "budget"]
    helped = [r for r in asking if any(short.measure in amount.given for short in r.shortfalls)]
    if asking and not helped:
        raise BadInput(f"That would not help. {asking[0].summary}")
    accounts = dict.fromkeys(["run", *(request.subject for request in helped)])
    return [
        *(e.ToppedUp(account=account, amount=amount) for account in accounts),
        *(e.RequestClosed(id=r.id, answer="approved", by=word.by) for r in helped),
    ]


def _approve(run: Run, request: e.RequestOpened, word: Approve) -> list[e.Event]:
    closed = e.RequestClosed(id=request.id, answer="approved", by=word.by)
    match request.about:
        case "budget":
            amount = suggested_top_up(request.shortfalls)
            return [e.ToppedUp(account=request.subject, amount=amount), closed]
        case "provider":
            return [closed]


def _reject(run: Run, request: e.RequestOpened, word: Reject) -> list[e.Event]:
    reason = f"{request.summary} {word.by} declined to go on: {word.reason}"
    return [
        e.RequestClosed(id=request.id, answer="rejected", by=word.by, reason=word.reason),
        *(
            e.TaskDeclined(task=task.id, reason=reason)
            for task in run.tasks.values()
            if task.request == request.id
        ),
    ]
