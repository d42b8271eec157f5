"""Computing the events that today's code would write at each point of a recording.

It calls the activities' own functions. Where one needs I/O, the recorded result stands in.
"""

import asyncio
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile

from activities.model import call, transcripts, turns
from activities.providers import load_provider
from activities.replay.offline import DryRunTransaction, NeedsIO, OfflineStepContext, ReplayJournal
from activities.tools.call_tool import run_next_call, unanswered_calls
from activities.tools.parsing import fingerprint
from nightcrew.core.models.messages import decode_reply
from nightcrew.core.planning.effects import effect_key
from nightcrew.core.planning.failures import PROBES_IN_A_ROW, Failure, answer_failure
from nightcrew.core.planning.plans import Step, next_step, ready_effect
from nightcrew.core.state import events as e
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.journal import attempts
from nightcrew.journal.attempts import Attempt, Done, Estimator, for_attempt
from nightcrew.journal.blobs import Blob
from nightcrew.journal.commands import record_command
from nightcrew.prompts import load_prompts

_FROM_PEOPLE = ("steered", "rejected", "answered", "new_finding", "new_brief", "reconfigured")
"""Notes that can arrive between `Briefed` and its call, and then wait for the next turn."""

_TOOL_EVENTS = (
    e.Submitted
    | e.ReplyDrafted
    | e.Concluded
    | e.MessageRefused
    | e.QuestionAsked
    | e.TestsTried
    | e.TaskFlagged
)


@dataclass
class ReplayExecutor:
    journal: ReplayJournal
    loop: asyncio.Runner
    _attempts: dict[str, Attempt] = field(default_factory=dict)

    def expected_events(
        self, run: Run, now: float, transaction: Sequence[e.Event]
    ) -> list[e.Event]:
        """What it would write where the recording has the events of `transaction`."""
        tx = DryRunTransaction(run, now, self.journal)
        match event := transaction[0]:
            case e.CommandRecorded():
                fields = event.word if isinstance(event.word, dict) else {}
                record_command(
                    tx, run.id, event.name, fields | {"by": event.by}, event.via, event.keys
                )
            case e.Briefed():
                step = next_step(run, run.tasks[event.task])
                if step and step.does == "model":
                    turns.append_pending_messages(tx, step)
                if not tx.events:
                    self._begin(tx, run, event.task)
            case e.StepStarted():
                self._begin(tx, run, event.task, event.fallback)
                if attempt := self._attempts.get(event.task):
                    intent = attempt.intent.but(long_cache=event.long_cache)
                    self._attempts[event.task] = replace(attempt, intent=intent)
            case e.ModelSent():
                return [self._request(self._attempts[event.task])]
            case e.StepFailed():
                return _failure(run, run.tasks[event.task], now, event)
            case _ if isinstance(event, e.Outcome):
                attempt = self._attempts.pop(event.task)
                done = self._outcome(attempt, event, transaction[1:])
                attempts.finish(tx, attempt, done, event.spend.time)
            case e.EffectStarted() if (effect := run.effect_in_hand) and ready_effect(run):
                key = effect_key(run, effect)
                return [e.EffectStarted(effect=effect.spec.name, undo=effect.undoing, key=key)]
            case _:
                candidates = filter(None, self._pending_events(run, now, transaction))
                return min(candidates, key=lambda events: events[0].kind != event.kind, default=[])
        return tx.events

    def _pending_events(
        self, run: Run, now: float, transaction: Sequence[e.Event]
    ) -> Iterator[list[e.Event]]:
        """Any of these may have recorded the events that were pending between two steps."""
        dry_run = partial(DryRunTransaction, run, now, self.journal)
        tasks = (getattr(event, "task", None) for event in transaction)
        if task := next(filter(None, tasks), None):
            attempts.record_pending_events(tx := dry_run(), run.id, task)
            yield tx.events
            if not run.tasks[task].attempts.current:
                self._begin(tx := dry_run(), run, task)
                yield tx.events
        attempts.record_all_pending_events(tx := dry_run(), run.id)
        yield tx.events

    def _begin(self, tx: DryRunTransaction, run: Run, name: str, fallback: bool = False) -> None:
        run, task = attempts.record_pending_events(tx, run.id, name)
        if (step := next_step(run, task)) is None:
            return
        notes = [note for note in task.conversation.notes if note.prompt not in _FROM_PEOPLE]
        if step.does == "model" and (notes or not task.conversation.number):
            turns.append_pending_messages(tx, step)
        begun = attempts.begin(tx, step, _estimator(run, task, step, fallback))
        if isinstance(begun, Attempt):
            self._attempts[name] = begun

    def _request(self, attempt: Attempt) -> e.ModelSent:
        """The provider's own code builds the request, and is stopped just before it is sent."""
        run, task, built = attempt.run, attempt.task, []

        async def before_send(body: bytes) -> None:
            built.append(self.journal.keep(Blob.of(body)))
            raise NeedsIO

        if attempt.intent.does == "compact":
            transcript = turns.summary_prompt(run, task)
        else:
            conversation = task.conversation.but(request=None)
            transcript = transcripts.load(run.id, task.id, task.role, conversation)
        request = replace(call.request_for(attempt, transcript, {}, before_send), offline=True)
        try:
            self.loop.run(load_provider(request.model.provider).complete(request))
        except NeedsIO:
            return for_attempt(attempt.intent, e.ModelSent(task=task.id, request=built[0]))
        raise AssertionError("the provider answered without sending a request")

    def _outcome(self, attempt: Attempt, recorded: e.Outcome, rest: Sequence[e.Event]) -> Done:
        ctx = OfflineStepContext(attempt)
        match recorded:
            case e.Compacted():
                reply = decode_reply(self.journal.blob(recorded.summary))
                diff = self.journal.text(recorded.diff) if recorded.diff else ""
                new = turns.compacted(ctx, reply, diff)
                done = Done(new.but(spend=recorded.spend, estimated=recorded.estimated))
            case e.ToolFinished() | e.ToolAsked():
                done = self._tool_result(ctx, recorded, rest)
            case e.PartialWorkSaved():
                done = Done(recorded, rest[:1])
            case e.Merged():
                flags = takewhile(lambda event: isinstance(event, e.TaskFlagged), rest)
                done = Done(recorded, list(flags))
            case _:
                done = Done(recorded)
        for blob in ctx.blobs:
            self.journal.keep(blob)
        return done

    def _tool_result(
        self,
        ctx: OfflineStepContext,
        recorded: e.ToolFinished | e.ToolAsked,
        rest: Sequence[e.Event],
    ) -> Done:
        if isinstance(recorded, e.ToolFinished) and self._broke_a_closed_schema(ctx, recorded):
            return Done(recorded)
        try:
            done = run_next_call(ctx)
            assert isinstance(done, Done), "only a call that needs I/O can fail"
            return done
        except NeedsIO:
            if isinstance(recorded, e.ToolAsked):  # Today it would run without asking.
                return Done(e.Outdated(task=recorded.task))
            call_print = fingerprint(ctx.task.role, unanswered_calls(ctx.task)[0])
            found = takewhile(lambda event: isinstance(event, _TOOL_EVENTS), rest)
            return Done(recorded.but(invalid=False, call_print=call_print), list(found))

    def _broke_a_closed_schema(self, ctx: OfflineStepContext, recorded: e.ToolFinished) -> bool:
        """A run that pinned such a schema was held to it more strictly than calls are today."""
        if not recorded.invalid or "Bad arguments" not in self.journal.text(recorded.message):
            return False
        tools = load_prompts(self.journal.text(ctx.run.pins.prompts)).tools([recorded.tool])
        return any(tool.parameters.get("additionalProperties") is False for tool in tools)


def _estimator(run: Run, task: Task, step: Step, fallback: bool) -> Estimator | None:
    if step.does not in ("model", "compact"):
        return None
    estimator: Estimator = turns.estimate_turn
    if step.does == "compact":
        estimator = turns.summary_estimator(turns.summary_prompt(run, task))
    return lambda run, task: estimator(run, task)[-1:] if fallback else estimator(run, task)


def _failure(run: Run, task: Task, now: float, recorded: e.StepFailed) -> list[e.Event]:
    assert task.attempts.current
    # The error was clipped when it was recorded, and must come out the same a second time.
    error = re.sub(
        r"(?s)(?<=^.{750})\n\[\.\.\. ([\d,]+) characters left out \.\.\.\]\n",
        lambda gap: " " * min(int(gap[1].replace(",", "")), 10**8),
        recorded.error,
    )
    failure = Failure(fault=recorded.fault, error=error, spend=recorded.spend)
    # Whether the breaker was open depended on other runs. An outage is not counted while it is.
    was_open = not recorded.counted and (
        recorded.retry_at is not None or task.attempts.retry.failures + 1 >= PROBES_IN_A_ROW
    )
    failed, also = answer_failure(run, task, failure, breaker_open=was_open, now=now, luck=0)
    return [for_attempt(task.attempts.current, failed), *also]
