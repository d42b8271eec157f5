"""Every attempt that a task made to call a model, from its events."""

from dataclasses import dataclass, replace

from nightcrew.core.approvals.decisions import find_task
from nightcrew.core.errors import BadInput
from nightcrew.core.fold.run import apply
from nightcrew.core.models.messages import Message, decode_message
from nightcrew.core.state import events as e
from nightcrew.core.state.checkpoints import Checkpoint, inherited, turn_of
from nightcrew.core.state.run import Run
from nightcrew.core.text import count
from nightcrew.core.values import BlobId
from nightcrew.journal.store import Journal

_TURNS = (
    *(e.StepStarted, e.StepFailed, e.ModelSent, e.ModelReplied, e.ToolFinished, e.Compacted),
    *(e.Briefed, e.Delegated, e.Answered, e.TaskWarned),
)


@dataclass(slots=True)
class ModelCall:
    turn: int
    attempt: int
    t: float
    intent: e.StepStarted
    request: BlobId | None = None
    outcome: e.StepFact | None = None

    @property
    def checkpoint(self) -> Checkpoint:
        return Checkpoint(task=self.intent.task, turn=self.turn, attempt=self.attempt)

    @property
    def conversation(self) -> str:
        return self.intent.step.partition(".")[0]

    @property
    def answer(self) -> e.ModelReplied | e.Compacted | None:
        return self.outcome if isinstance(self.outcome, e.ModelReplied | e.Compacted) else None

    @property
    def input_tokens(self) -> int | None:
        """As they stand on the bill, if the call was answered."""
        return self.answer.spend.input_tokens if self.answer else None


def history_of(journal: Journal, run: Run, task: str) -> list[e.Record]:
    """The run's records, without those of its other tasks."""
    own = (task, find_task(run, task).spec.id)
    records = journal.records(run.id)
    return [r for r in records if not isinstance(r.event, e.TaskFact) or r.event.task in own]


def model_calls(history: list[e.Record], task: str, last_turn: int) -> list[ModelCall]:
    calls: list[ModelCall] = []
    for record in history:
        event = record.event
        if not isinstance(event, e.StepFact) or event.task != task:
            continue
        if isinstance(event, e.StepStarted) and event.model:
            if (turn := turn_of(event.step)) > last_turn:
                break
            attempt = calls[-1].attempt + 1 if calls and calls[-1].turn == turn else 1
            calls.append(ModelCall(turn, attempt, record.t, event))
        elif calls and event.attempt == calls[-1].intent.attempt:
            if isinstance(event, e.ModelSent):
                calls[-1].request = event.request
            else:
                calls[-1].outcome = event
    return calls


def conversation_of(journal: Journal, history: list[e.Record], call: ModelCall) -> list[Message]:
    """As it stood when the call began."""
    task, then = call.intent.task, None
    end = next(n for n, record in enumerate(history) if record.event is call.intent)
    for seq, record in enumerate(_without_summarised_turns(history[: end + 1], task), 1):
        then = apply(then, replace(record, seq=seq))
    assert then
    return [decode_message(journal.blob(id)) for id in then.tasks[task].conversation.messages]


def _without_summarised_turns(history: list[e.Record], task: str) -> list[e.Record]:
    """Those between the coder's first summary and its last leave no mark on its conversation."""
    summaries = [
        n
        for n, record in enumerate(history)
        if isinstance(event := record.event, e.Compacted)
        and (event.task, event.role) == (task, "coder")
    ]
    between = range(summaries[0] + 1, summaries[-1]) if summaries else range(0)
    return [r for n, r in enumerate(history) if not (n in between and isinstance(r.event, _TURNS))]


def find_call(run: Run, calls: list[ModelCall], checkpoint: Checkpoint) -> ModelCall:
    """The call that `checkpoint` names. It is one that sent its request."""
    turn = checkpoint.but(attempt=None)
    tried = [call for call in calls if call.turn == turn.turn]
    if not tried:
        if run.fork and 0 < turn.turn <= run.fork.turn:
            raise inherited(run.fork, turn)
        if turn.turn == 0:
            raise BadInput(f"Turns count from 1: the first call is `{turn.but(turn=1)}`.")
        last = f"Its last is `{turn.but(turn=calls[-1].turn)}`." if calls else "It has had none."
        raise BadInput(f"Task {turn.task} of run {run.id} has no turn {turn.turn}. {last}")
    named = [call for call in tried if checkpoint.attempt in (None, call.attempt)]
    if not named:
        raise BadInput(f"There is no `{checkpoint}`: the turn made {count(len(tried), 'attempt')}.")
    if sent := [call for call in named if call.request]:
        return sent[-1]
    failure = named[-1].outcome
    why = f": {failure.error}" if isinstance(failure, e.StepFailed) else " yet."
    raise BadInput(f"`{checkpoint}` sent no request{why}")
