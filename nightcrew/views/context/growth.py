"""How a task's requests grow from turn to turn, and which growth is sudden."""

from collections import defaultdict, deque
from statistics import median

from nightcrew.core.approvals.decisions import find_task
from nightcrew.core.state import events as e
from nightcrew.core.state.checkpoints import turn_of
from nightcrew.core.state.run import Run
from nightcrew.core.values import Role, Value
from nightcrew.journal.store import Journal

_LEAST_JUMP = 1_000
_TIMES_USUAL = 4
_TURNS_REMEMBERED = 20


class TurnTokens(Value):
    """The call that a turn's model answered."""

    turn: int
    role: Role | None
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    added: int | None
    """Input tokens over the conversation's call before. None for its first, and for a summary."""
    jump: bool
    compaction: bool = False


class Growth:
    """Follows one task."""

    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}
        self._steps: dict[Role | None, deque[int]] = defaultdict(
            lambda: deque(maxlen=_TURNS_REMEMBERED)
        )

    def take(self, step: str, size: int, role: Role | None) -> tuple[int | None, bool]:
        """What a request of this many tokens adds to its conversation, and if that is a jump.

        What is usual belongs to the role, and so outlasts a compaction.
        """
        conversation, _, does = step.split(".")
        if does == "compact":
            return None, False
        before, self._sizes[conversation] = self._sizes.get(conversation), size
        if before is None:
            return None, False
        added, steps = size - before, self._steps[role]
        sudden = _TIMES_USUAL * median(steps) if steps else before / 2
        steps.append(added)
        return added, added >= max(sudden, _LEAST_JUMP)


def token_series(journal: Journal, run: Run, task: str) -> list[TurnTokens]:
    """Each of the task's turns, from its events alone."""
    find_task(run, task)
    growth, series = Growth(), []
    for record in journal.records(run.id):
        event = record.event
        if isinstance(event, e.ModelReplied | e.Compacted) and event.task == task:
            added, jump = growth.take(event.step, event.spend.input_tokens, event.role)
            point = TurnTokens(
                turn=turn_of(event.step),
                role=event.role,
                input_tokens=event.spend.input_tokens,
                cached_tokens=event.spend.cache_read_tokens,
                output_tokens=event.spend.output_tokens,
                added=added,
                jump=jump,
                compaction=isinstance(event, e.Compacted),
            )
            series.append(point)
    return series
