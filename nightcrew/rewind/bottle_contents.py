"""Choosing what goes into a bottle, and masking whatever looks like a secret in it."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache

from pydantic import JsonValue

from nightcrew.core.redaction import Secrets, in_file
from nightcrew.core.state import events as e
from nightcrew.core.state.pins import Pins
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import shared_ends
from nightcrew.core.values import BlobId, digest
from nightcrew.journal.blobs import BLOB_ID, blob_id
from nightcrew.journal.store import Journal
from nightcrew.rewind.bottles import Body, Bottle, Entry
from nightcrew.rewind.recordings import FinalState, recording_of

_BLOB_FIELDS = (
    "message",
    "messages",
    "request",
    "summary",
    "diff",
    "redacted",
    "widened",
    "output",
    "failures",
    "guide",
    "guides",
    "listing",
    "prompts",
    "tools",
    "arguments",
)
"""The fields that name what replay reads. It has no use for the packs that hold the files."""


def fill_bottle(journal: Journal, run: Run, task: Task, secrets: Secrets) -> Bottle:
    recording, mask = recording_of(journal, run), _Mask(_redactor(run, task, secrets))
    whole, kept = len(run.tasks) == 1, _with_dependencies(run, task)
    bodies: dict[BlobId, Body] = {}
    renamed: dict[BlobId, BlobId] = {}
    requests: dict[object, tuple[BlobId, str]] = {}  # The latest of each role.
    entries = []
    retried = {r.t for r in recording.records if r.event == e.TaskRetried(task=task.id)}
    for record in recording.records:
        event = record.event
        revives = isinstance(event, e.CommandRecorded) and record.t in retried  # As `--all` does.
        if not (whole or revives or _is_relevant(run, event, task.id, kept)):
            continue
        if isinstance(event, e.RunStarted | e.RunReconfigured):
            event = event.but(pins=_narrowed(event.pins, None if whole else kept))
        if isinstance(event, e.RunReconfigured):
            event = event.but(changes=())  # They quote `sandbox.env`.
        fields = json.loads(e.encode_event(event))
        start = isinstance(event, e.Prepared) and event.task == task.spec.id  # A tester's too.
        needed = start or getattr(event, "task", None) in (None, task.id)
        for id in _blob_ids(fields) if needed else ():
            if id in renamed:
                continue
            text = mask.text(recording.blob(id).decode(errors="replace"))
            renamed[id] = name = blob_id(text.encode())
            base = requests.get(event.role) if isinstance(event, e.ModelSent) else None
            bodies.setdefault(name, _delta(*base, text) if base else Body(text=text))
            if isinstance(event, e.ModelSent):
                requests[event.role] = (name, text)
        named = BLOB_ID.sub(lambda id: renamed.get(id[0], id[0]), json.dumps(fields))
        body = mask.value(json.loads(named))
        entries.append(Entry(t=record.t, kind=event.kind, v=event.v, body=body))
    ending = FinalState.of(task).but(reason=task.reason and mask.text(task.reason))
    return Bottle(run=run.id, ending=ending, whole=whole, events=entries, bodies=bodies)


def _redactor(run: Run, task: Task, secrets: Secrets) -> Callable[[str], str]:
    env = "\n".join(f"{name}={value}" for name, value in run.settings.sandbox.env.items())
    in_env = Secrets(in_file(env))

    def redact(text: str) -> str:
        return in_env.redact(secrets.redact(text))

    # The opening prompt fences an issue's text with a digest of it, which must follow the masking.
    seal, new_seal = (digest(b, length=8) for b in (task.spec.brief, redact(task.spec.brief)))
    return lambda text: redact(text).replace(seal, new_seal)


def _with_dependencies(run: Run, task: Task) -> set[str]:
    kept, ahead = set(), [task]
    while ahead:
        if (earlier := ahead.pop()).id not in kept:
            kept.add(earlier.id)
            ahead += filter(None, [*map(run.tasks.get, earlier.spec.after), run.tester_of(earlier)])
            ahead.append(run.tasks[earlier.spec.id])
    return kept


def _is_relevant(run: Run, event: e.Event, task: str, kept: set[str]) -> bool:
    """Whether the event bears on the task, or on one that it follows."""
    match event:
        case e.TaskFact():
            return event.task in kept
        case e.TaskAdded():
            return event.spec.id in kept
        case e.RequestOpened() | e.RequestClosed():
            opened = run.requests[event.id].opened
            return opened.task in kept or not (opened.task or opened.effect)
        case e.CommandRecorded():
            fields = event.word if isinstance(event.word, dict) else {}
            request = run.requests.get(str(fields.get("request")))
            if request:
                return request.opened.task == task and request.opened.about != "budget"
            return fields.get("task") == task
        case _:
            return not isinstance(event, e.EffectEvent | e.Notified | e.CommandIgnored)


def _narrowed(pins: Pins, kept: set[str] | None) -> Pins:
    settings = pins.settings.but(sandbox=pins.settings.sandbox.but(env={}))
    if kept:
        settings = settings.but(tasks=tuple(t for t in settings.tasks if t.id in kept), effects=())
    return pins.but(settings=settings, source=None)


def _blob_ids(value: JsonValue, field: str = "") -> Iterator[BlobId]:
    if isinstance(value, dict):
        for name, inner in value.items():
            yield from _blob_ids(inner, name)
    elif isinstance(value, list):
        for inner in value:
            yield from _blob_ids(inner, field)
    elif field in _BLOB_FIELDS and re.fullmatch("[0-9a-f]{32}", str(value)):
        yield str(value)


def _delta(base: BlobId, earlier: str, text: str) -> Body:
    head, tail = shared_ends(earlier, text)
    return Body(text=text[head : len(text) - tail], base=base, head=head, tail=tail)


class _Mask:
    """A secret gets one marker wherever it lies, so that messages and requests still agree."""

    def __init__(self, redact: Callable[[str], str]) -> None:
        self._redact = cache(redact)

    def text(self, text: str) -> str:
        """JSON is masked string by string, where no escape can hide a secret."""
        if text.startswith("{"):
            with suppress(ValueError, RecursionError):
                masked = self.value(parsed := json.loads(text))
                compact = json.dumps(masked, ensure_ascii=False, separators=(",", ":"))
                return text if masked == parsed else compact
        return self._redact(text)

    def value(self, value: JsonValue) -> JsonValue:
        if isinstance(value, dict):
            return {self._redact(name): self.value(inner) for name, inner in value.items()}
        if isinstance(value, list):
            return [self.value(inner) for inner in value]
        return self.text(value) if isinstance(value, str) else value
