"""What the model saw in one call."""

import hashlib
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from itertools import accumulate, groupby, pairwise

from nightcrew.core.models.messages import BYTES_PER_TOKEN
from nightcrew.core.state import events as e
from nightcrew.core.state.checkpoints import Checkpoint
from nightcrew.core.state.run import Run
from nightcrew.core.text import encodable, one_line
from nightcrew.core.values import Value
from nightcrew.journal.store import Journal
from nightcrew.views.context.calls import (
    ModelCall,
    conversation_of,
    find_call,
    history_of,
    model_calls,
)
from nightcrew.views.context.growth import Growth
from nightcrew.views.context.sent import RequestBody, SentMessage, Speaker

_FRAMING_BYTES = 12
"""What a message takes up beside its text."""


class MessageView(Value):
    number: int
    speaker: Speaker
    label: str
    """Such as `result of bash pytest -q`."""
    text: str
    tokens: int
    total: int
    """The tokens of this message and all before it."""
    since: int | None
    """The turn that first sent it."""


class CallView(Value):
    run: str
    checkpoint: str
    """With its attempt, if the turn made several."""
    task: str
    turn: int
    attempt: int
    attempts: int
    at: datetime
    role: str | None
    does: str
    model: str | None
    error: str | None
    tokens: int
    estimated: bool
    """The provider did not count this request, so `tokens` comes from its size."""
    size: int
    sha256: str
    """Of the request's body, which is `size` bytes long."""
    settings: dict[str, str]
    """What the request holds beside the conversation, each as JSON."""


class Jump(Value):
    turn: int
    tokens: int
    """By how much that turn's request outgrew the one before it."""
    message: int
    """The number of the largest message that it added."""


class ContextView(CallView):
    jumps: tuple[Jump, ...]
    """Each sudden growth of the conversation up to this call, in order."""
    messages: tuple[MessageView, ...]


def raw_request(journal: Journal, run: Run, checkpoint: Checkpoint) -> bytes:
    calls = model_calls(history_of(journal, run, checkpoint.task), checkpoint.task, checkpoint.turn)
    return _body(journal, run, find_call(run, calls, checkpoint))


def view_context(journal: Journal, run: Run, checkpoint: Checkpoint) -> ContextView:
    history = history_of(journal, run, checkpoint.task)
    calls = model_calls(history, checkpoint.task, checkpoint.turn)
    call = find_call(run, calls, checkpoint)
    body = RequestBody(raw := _body(journal, run, call))
    if call.intent.does == "compact":
        sent = body.summary_messages()
    else:
        sent = body.messages(conversation_of(journal, history, call))
    conversation = [*_answered_before(calls, call), call]
    messages = _with_tokens(sent, conversation)
    attempts = calls[-1].attempt
    return ContextView(
        run=run.id,
        checkpoint=str(call.checkpoint if attempts > 1 else call.checkpoint.but(attempt=None)),
        task=checkpoint.task,
        turn=call.turn,
        attempt=call.attempt,
        attempts=attempts,
        at=datetime.fromtimestamp(call.t, UTC),
        role=call.intent.role,
        does=call.intent.does,
        model=call.intent.model,
        error=call.outcome.error if isinstance(call.outcome, e.StepFailed) else None,
        tokens=sum(message.tokens for message in messages),
        estimated=call.answer is None or call.answer.estimated,
        size=len(raw),
        sha256=hashlib.sha256(raw).hexdigest(),
        settings=body.settings,
        jumps=tuple(_jumps(calls, conversation, messages)),
        messages=messages,
    )


def _body(journal: Journal, run: Run, call: ModelCall) -> bytes:
    run.check_unpruned("shown as the model saw it")
    assert call.request
    return journal.blob(call.request)


def _answered_before(calls: list[ModelCall], call: ModelCall) -> list[ModelCall]:
    """The calls whose replies `call` carries."""
    return [
        other
        for other in calls
        if other.turn < call.turn
        and (other.conversation, other.intent.does) == (call.conversation, call.intent.does)
        and isinstance(other.outcome, e.ModelReplied)
        and other.outcome.ending != "refused"
    ]


def _with_tokens(sent: list[SentMessage], calls: list[ModelCall]) -> tuple[MessageView, ...]:
    """Providers count whole requests. What each call added is shared out among its new messages."""
    sizes = [message.size + _FRAMING_BYTES for message in sent]
    replies = [n for n, message in enumerate(sent) if message.speaker == "assistant"]
    inherited = len(replies) - (len(calls) - 1)  # A fork's first call carries its origin's replies.
    aligned = inherited >= 0
    replies, calls = (replies[inherited:], calls) if aligned else ([], calls[-1:])
    spans = list(pairwise([0, *replies, len(sent)]))
    tokens: list[int] = []
    total = 0
    for (start, end), call in zip(spans, calls, strict=True):
        added = (call.input_tokens or 0) - total
        if added <= 0:
            added = sum(size // BYTES_PER_TOKEN for size in sizes[start:end])
        tokens += _shares(added, sizes[start:end])
        total += added
    if (counted := calls[-1].input_tokens) and counted != total:  # A fallback counts otherwise.
        tokens = _shares(counted, sizes)
    since = [c.turn for (start, end), c in zip(spans, calls, strict=True) for _ in sent[start:end]]
    return tuple(
        MessageView(
            number=n + 1,
            speaker=message.speaker,
            label=one_line(f"result of {message.about}" if message.about else message.speaker, 80),
            text=encodable(message.text),
            tokens=tokens[n],
            total=total,
            since=since[n] if aligned else None,
        )
        for n, (message, total) in enumerate(zip(sent, accumulate(tokens), strict=True))
    )


def _jumps(
    calls: list[ModelCall], conversation: list[ModelCall], messages: Sequence[MessageView]
) -> Iterator[Jump]:
    by_turn = {turn: list(new) for turn, new in groupby(messages, lambda message: message.since)}
    growth = Growth()
    for call in calls:
        if call.turn < conversation[0].turn and call.input_tokens:
            growth.take(call.intent.step, call.input_tokens, call.intent.role)
    for call in conversation:
        new, size = by_turn.get(call.turn, []), call.input_tokens or messages[-1].total
        added, sudden = growth.take(call.intent.step, size, call.intent.role)
        if added and sudden and new:
            largest = max(new, key=lambda message: message.tokens)
            yield Jump(turn=call.turn, tokens=added, message=largest.number)


def _shares(whole: int, weights: list[int]) -> list[int]:
    """Whole numbers in these proportions, which add up to `whole`."""
    total = sum(weights)
    marks = [whole * reached // total for reached in accumulate(weights)]
    return [after - before for before, after in pairwise([0, *marks])]
