"""Comparing a recording, event by event, with what today's code would have written."""

import asyncio
import json
from collections import deque
from collections.abc import Iterator, Sequence
from itertools import takewhile

from activities.replay.executor import ReplayExecutor
from activities.replay.offline import ReplayJournal
from nightcrew.core.errors import Problem
from nightcrew.core.fold.run import apply
from nightcrew.core.planning.following import FOLLOWING
from nightcrew.core.state import events as e
from nightcrew.core.state.run import Run
from nightcrew.rewind.recordings import FinalState, Recording
from nightcrew.rewind.replay_results import Difference, ReplayResult, describe_difference, locate

_EXTERNAL = (
    e.RunReconfigured
    | e.RunScheduled
    | e.Notified
    | e.CommandIgnored
    | e.TaskHeld
    | e.EffectEnded
    | e.ToolSent
    | e.BatchSent
    | e.PullSeen
    | e.FeedbackTaken
    | e.ReplyPosted
    | e.FollowingEnded
)
_NOT_COMPARED: dict[type[e.Event], set[str]] = {
    e.StepStarted: {"reserved", "long_cache"},  # They depend on prices, and on other tasks.
    e.StepFailed: {"retry_at"},  # It has jitter.
    e.TaskShelved: {"output"},
    # These follow from text that a bottle may have masked. Older recordings lack `failed`.
    e.ToolFinished: {"size", "call_print", "result_print", "failed"},
    e.Briefed: {"size"},
    e.Answered: {"size", "result_print"},
    e.Compacted: {"size", "summary"},
    e.RequestOpened: {"id"},
    e.TaskBlocked: {"request"},
}
_MAX_TRANSACTION_EVENTS = 50


class Replayer:
    def __init__(self, recording: Recording, journal: ReplayJournal, pinned_prompts: bool) -> None:
        self._recording, self._journal, self._pinned_prompts = recording, journal, pinned_prompts
        self._run: Run | None = None
        self._steps = self._requests = 0
        forked = (r.seq for r in recording.records if isinstance(r.event, e.RunForked))
        self._own_from = next(forked, 0) + 1

    def result(self) -> ReplayResult:
        with asyncio.Runner() as loop:
            difference = next(self._differences(ReplayExecutor(self._journal, loop)), None)
        return ReplayResult(
            run=self._recording.run,
            same=difference is None,
            steps=self._steps,
            requests=self._requests,
            endings=tuple(self._recording.endings),
            difference=difference,
        )

    def _differences(self, executor: ReplayExecutor) -> Iterator[Difference]:
        expected: deque[e.Event] = deque()
        for record in self._recording.records:
            try:
                yield from self._compare(record, executor, expected)
            except Problem:
                raise
            except Exception as error:
                what = f"Today's code fails at `{record.event.kind}`: {error!r}"
                yield Difference(at=locate(self._run, record.event), seq=record.seq, what=what)
        assert self._run
        if expected:
            yield describe_difference(
                self._run, self._run.seq + 1, None, expected[0], self._journal.text
            )
        for ending in self._recording.endings:
            task = self._run.tasks.get(ending.task)
            if (now := task and FinalState.of(task)) != ending:
                what = f"Recorded: {ending}\nToday: {now}"
                yield Difference(at="the ending", seq=self._run.seq, what=what)

    def _compare(
        self, record: e.Record, executor: ReplayExecutor, expected: deque[e.Event]
    ) -> Iterator[Difference]:
        run, event = self._run, record.event
        if run and record.seq >= self._own_from and not self._is_external(run, event):
            if not expected:
                computed = executor.expected_events(run, record.t, self._transaction(record))
                expected += (event for event in computed if not self._is_external(run, event))
            new = expected.popleft() if expected else None
            if new is None or not self._matches(event, new):
                yield describe_difference(run, record.seq, event, new, self._journal.text)
            self._steps += isinstance(event, e.Outcome | e.StepFailed)
            self._requests += isinstance(event, e.ModelSent)
            # The detectors go by today's fingerprints.
            if isinstance(new, e.ToolFinished) and isinstance(event, e.ToolFinished):
                event = event.but(call_print=new.call_print, result_print=new.result_print)
            if not expected:
                self._journal.made.clear()
        elif isinstance(event, e.RunStarted | e.RunReconfigured) and not self._pinned_prompts:
            event = event.but(pins=event.pins.but(prompts=self._journal.todays_prompts(event.pins)))
        self._run = apply(run, e.Record(record.run, record.seq, record.t, event))

    def _transaction(self, record: e.Record) -> Sequence[e.Event]:
        """The record's event, and those that were written together with it."""
        ahead = self._recording.records[record.seq - 1 : record.seq + _MAX_TRANSACTION_EVENTS]
        return [other.event for other in takewhile(lambda other: other.t == record.t, ahead)]

    def _is_external(self, run: Run, event: e.Event) -> bool:
        """Whether it came from outside, or depended on something that the recording lacks."""
        only = self._recording.only
        match event:
            case e.RequestOpened():
                return self._is_shared(event)
            case e.RequestClosed() if request := run.requests.get(event.id):
                reported = request.opened.about == "in-doubt" and event.answer == "withdrawn"
                return reported or self._is_shared(request.opened)
            case e.TaskBlocked():
                request = run.requests.get(event.request)
                return bool(only or (request and self._is_shared(request.opened)))
            case e.RunPaused() if run.usage_limit:
                return True
            case e.TaskDeclined():
                return bool(only) or "budget.day." in event.reason
            case e.TaskFact() if only and event.task != only:
                return True
            case e.TaskFact() | e.CommandRecorded():
                return isinstance(event, _EXTERNAL)
            case _:
                return bool(only) or isinstance(event, _EXTERNAL)

    def _is_shared(self, request: e.RequestOpened) -> bool:
        if request.about == "rounds" or request.subject == FOLLOWING:  # A poll opens these.
            return True
        if only := self._recording.only:
            return request.task != only or request.about == "budget"
        return request.subject.startswith("day:")

    def _matches(self, recorded: e.Event, today: e.Event) -> bool:
        if isinstance(recorded, e.ModelSent) and isinstance(today, e.ModelSent):
            old, new = (self._journal.blob(sent.request) for sent in (recorded, today))
            unnamed = {"model": None}  # `StepStarted` names it. Ollama serves it under a variant.
            return old == new or json.loads(old) | unnamed == json.loads(new) | unnamed
        if bool(getattr(recorded, "retry_at", None)) != bool(getattr(today, "retry_at", None)):
            return False
        skipped = _NOT_COMPARED.get(type(recorded), set())
        return type(recorded) is type(today) and (
            recorded.model_dump(exclude=skipped) == today.model_dump(exclude=skipped)
        )
