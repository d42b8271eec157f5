"""The input and the result of a replay, and how a difference is described."""

import difflib
import json
from collections.abc import Callable, Iterator
from itertools import islice

from pydantic import JsonValue

from nightcrew.core.state import events as e
from nightcrew.core.state.checkpoints import turn_of
from nightcrew.core.state.run import Run
from nightcrew.core.text import count, one_line
from nightcrew.core.values import BlobId, Value
from nightcrew.rewind.recordings import FinalState
from nightcrew.views.document import Block, Heading, Output, Paragraph
from nightcrew.views.log import describe_event

_LINES = 60
_WIDTH = 400
_SUBJECTS: dict[type[e.Event], str] = {
    e.ModelSent: "The request to the model",
    e.Briefed: "What the harness tells the agent",
    e.ToolFinished: "The tool's result",
    e.Compacted: "The conversation that follows the summary",
}


class ReplayInput(Value):
    file: str
    """A journal if `run` is given, or else a bottle."""
    run: str | None = None
    pinned_prompts: bool = False


class Difference(Value):
    at: str
    seq: int
    what: str
    diff: str = ""


class ReplayResult(Value):
    run: str
    same: bool
    steps: int
    requests: int
    """Both count up to the difference, if there is one."""
    endings: tuple[FinalState, ...]
    difference: Difference | None


def result_page(view: ReplayResult) -> list[Block]:
    extent = f"{count(view.steps, 'step')} and {count(view.requests, 'model call')}"
    if not (found := view.difference):
        top = Heading(f"Run {view.run} replays the same: {extent}.", 1)
        return [top, *(Paragraph(str(ending)) for ending in view.endings)]
    return [
        Heading(f"Run {view.run} differs at {found.at} (event {found.seq}), after {extent}.", 1),
        Paragraph(found.what),
        *([Output(found.diff, diff=True)] if found.diff else []),
    ]


def locate(run: Run | None, event: e.Event) -> str:
    """The checkpoint that the event leads to or follows, and its step if it has one."""
    task = run.tasks.get(getattr(event, "task", "")) if run else None
    if task is None:
        return f"`{event.kind}`"
    if isinstance(event, e.StepFact) and event.step:
        return f"{task.id}@{turn_of(event.step)}, step {event.step}"
    return f"{task.id}@{task.agents.turns + isinstance(event, e.Briefed)}"


def describe_difference(
    run: Run,
    seq: int,
    recorded: e.Event | None,
    today: e.Event | None,
    text: Callable[[BlobId], str],
) -> Difference:
    both = [event for event in (recorded, today) if event]
    at = locate(run, next((event for event in both if getattr(event, "task", None)), both[0]))
    if not (recorded and today and recorded.kind == today.kind):
        return Difference(
            at=at, seq=seq, what=f"Recorded: {_summary(recorded)}\nToday: {_summary(today)}"
        )
    old, new = (list(_lines(_with_blobs(event, text))) for event in (recorded, today))
    lines = islice(difflib.unified_diff(old, new, "recorded", "today", lineterm="", n=2), _LINES)
    subject = _SUBJECTS.get(type(recorded), f"The event `{recorded.kind}`")
    diff = "\n".join(line[:_WIDTH] for line in lines)
    return Difference(at=at, seq=seq, what=f"{subject} is not as recorded.", diff=diff)


def _summary(event: e.Event | None) -> str:
    if isinstance(event, e.StepStarted):
        return f"it takes the step {event.step}."
    return one_line(f"{event.kind} {describe_event(event)}", 300) if event else "nothing happens."


def _with_blobs(event: e.Event, text: Callable[[BlobId], str]) -> JsonValue:
    """The event, with its messages or its request in the place of their ids."""
    match event:
        case e.ModelSent():
            bodies: list[BlobId] = [event.request]
        case e.Briefed() | e.Compacted():
            bodies = list(event.messages)
        case e.ToolFinished():
            return {"invalid": event.invalid, "message": json.loads(text(event.message))}
        case _:
            return event.model_dump(mode="json")
    return [json.loads(text(id)) for id in bodies]


def _lines(value: JsonValue, name: str = "") -> Iterator[str]:
    if isinstance(value, dict):
        for key, inner in sorted(value.items()):
            yield from _lines(inner, key)
    elif isinstance(value, list):
        for inner in value:
            yield from _lines(inner, name)
    elif isinstance(value, str):
        yield from f"{name}: {value}".split("\n")
    else:
        yield f"{name}: {json.dumps(value)}"
