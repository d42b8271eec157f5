"""The part of a card that says why a change has come back, and what is new in it."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from nightcrew.core.fold.questions import overturns_guess
from nightcrew.core.state import events as e
from nightcrew.core.state.run import Request, Run
from nightcrew.core.text import clip, listed, one_line
from nightcrew.host.home import Home
from nightcrew.journal.store import Journal
from nightcrew.views.document import Block, Heading, Output, Paragraph
from nightcrew.views.task_files import UNREADABLE, Version, open_versions
from nightcrew.workspace.git.changes import readable
from nightcrew.workspace.git.comparison import Comparison

TITLE = "Since you last looked"
_KEPT = 16


class _Revision(NamedTuple):
    old: Version
    new: Version
    causes: list[str]
    merged: bool
    """The earlier change is in the base, so all of this one is new."""


def previous_request(run: Run, request: e.RequestOpened) -> Request | None:
    """The last one before it about a change of the same task."""
    before = takewhile(lambda other: other.opened.id != request.id, run.requests.values())
    own = [other for other in before if other.opened.task == request.task and other.opened.round]
    return own[-1] if own and request.round else None


def since_last_look(
    home: Home, journal: Journal, run: Run, request: e.RequestOpened
) -> Iterator[Block]:
    if not (previous := previous_request(run, request)):
        return
    earlier, revision = previous.opened.id, _revision(journal, run.id, request.id)
    yield Heading(TITLE)
    yield from map(Paragraph, revision.causes)
    if revision.merged:
        yield Paragraph(f"The change of request {earlier} was merged, so all of this one is new.")
        return
    try:
        patch, conflicts = interdiff(home, journal, run.id, request.id)
    except UNREADABLE as error:
        yield Paragraph(f"It could not be compared with request {earlier}: {one_line(str(error))}")
        return
    if not patch:
        yield Paragraph(f"It changes the same lines, in the same way, as in request {earlier}.")
        return
    said = f"This is what differs from request {earlier}"
    said += ", apart from the new base." if revision.old.patch.base != request.commit else "."
    if conflicts:
        said += f" The removed markers show each conflict that was resolved in {listed(conflicts)}."
    yield Paragraph(said)
    yield Output(readable(patch), diff=True)


@lru_cache(_KEPT)
def interdiff(home: Home, journal: Journal, run: str, request: str) -> tuple[bytes, list[str]]:
    """For a request that has a previous one. Raises one of `UNREADABLE` if git cannot tell."""
    old, new, *_ = _revision(journal, run, request)
    if old.patch == new.patch:
        return b"", []
    with open_versions(home, journal, journal.run(run), [old, new]) as scratch:
        return Comparison(scratch).interdiff(old.patch, new.patch)


@lru_cache(_KEPT)
def _revision(journal: Journal, id: str, request: str) -> _Revision:
    run = journal.run(id)
    asked = run.requests[request].opened
    previous = previous_request(run, asked)
    assert previous
    start, versions, between = None, list[Version](), list[e.Event]()
    for event in (record.original for record in journal.records(id)):
        if isinstance(event, e.Prepared | e.Rebased) and event.task == asked.task:
            start = event if isinstance(event, e.Prepared) else event.start
        if isinstance(event, e.RequestOpened) and event.id in (previous.opened.id, request):
            assert start and event.round
            versions.append(Version(start, event.round.change))
            if event.id == request:
                break
        elif versions and isinstance(event, e.TaskFact) and event.task == asked.task:
            between.append(event)
    causes = [_answer(previous), *(_cause(run, event) for event in between)]
    merged = any(isinstance(event, e.Merged | e.PullMerged) for event in between)
    return _Revision(versions[0], versions[1], list(dict.fromkeys(filter(None, causes))), merged)


def _answer(previous: Request) -> str | None:
    if not (closed := previous.closed) or closed.answer == "withdrawn":
        return None
    by = closed.by or "A person"
    if closed.answer == "rejected":
        return f"{by} rejected an earlier request: {clip(closed.reason, 2_000)}"
    return f"{by} approved an earlier {previous.opened.about} request."


def _cause(run: Run, event: e.Event) -> str | None:
    match event:
        case e.Steered(rejection=False):
            return f"It was steered: {clip(event.message, 2_000)}"
        case e.QuestionAnswered() if overturns_guess(task := run.tasks[event.task], event):
            question = one_line(task.questions[event.number].text, 300)
            return f"Its guess was wrong. {question} The answer: {clip(event.text, 2_000)}"
        case e.Rebased() if event.conflicts:
            files = listed(event.conflicts)
            return f"It conflicted with newer commits in {files}, and went back to the coder."
        case e.Rebased() if event.change:
            return f"It was rebased onto {event.start.commit[:10]}."
        case e.Tested() if event.result.outcome == "failed":
            return "The tests failed on the way, and it went back to the coder."
        case e.LeftBehind():
            return event.reason
        case e.FeedbackTaken():
            causes = "; ".join(item.title for item in event.feedback)
            return f"It was revised for its pull request: {clip(causes, 1_000)}"
        case e.TaskRetried():
            return "It was retried."
        case _:
            return None
