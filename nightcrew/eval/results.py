"""An eval's results, and their comparison with the floor and the baseline."""

from collections import Counter
from collections.abc import Sequence
from datetime import date
from typing import Literal

from nightcrew.core.state.pins import Model, Pins, prompt_version
from nightcrew.core.values import Role, Value
from nightcrew.eval.judgement import Outcome
from nightcrew.views.status import SpendView

Verdict = Literal["passed", "below-floor", "incomplete"]
EXIT_CODES: dict[Verdict, int] = {"passed": 0, "below-floor": 1, "incomplete": 3}
_ROUNDING = 1e-9


class TaskResult(Value):
    id: str
    fingerprint: str
    outcome: Outcome
    reason: str | None
    output: str | None
    """The end of what failing hidden tests printed."""
    spent: SpendView


class TaskScore(Value):
    fingerprint: str
    outcome: Outcome


class Score(Value):
    """How one set of models did with one version of the prompts. A baseline file holds these."""

    date: date
    models: dict[Role, str]
    scripted: bool
    prompts: str
    pass_rate: float | None
    """None unless every task was measured."""
    usd: float | None
    equivalent_usd: float = 0
    tokens: int
    tasks: dict[str, TaskScore]

    @property
    def counts(self) -> Counter[Outcome]:
        return Counter(task.outcome for task in self.tasks.values())


class Evaluation(Value):
    verdict: Verdict
    floor: float
    score: Score
    baseline: Score | None
    earlier: tuple[Score, ...]
    """The other scores in the baseline file, newest first."""
    newly_failing: tuple[str, ...]
    newly_passing: tuple[str, ...]
    not_compared: tuple[str, ...]
    """Tasks that were added or changed since the baseline."""
    tasks: tuple[TaskResult, ...]
    baseline_written: bool = False
    home: str | None = None
    """The scratch home, if it was kept."""


def score_of(pins: Pins, results: Sequence[TaskResult], day: date) -> Score:
    counts, costs = Counter(r.outcome for r in results), [r.spent.usd for r in results]
    return Score(
        date=day,
        models={role: _label(models[0]) for role, models in pins.models.items()},
        scripted=pins.scripted,
        prompts=prompt_version(pins.prompts),
        pass_rate=None if counts["unmeasured"] else round(counts["passed"] / len(results), 6),
        usd=None if None in costs else round(sum(filter(None, costs)), 6),
        equivalent_usd=round(sum(result.spent.equivalent_usd for result in results), 6),
        tokens=sum(result.spent.tokens for result in results),
        tasks={r.id: TaskScore(fingerprint=r.fingerprint, outcome=r.outcome) for r in results},
    )


def _label(model: Model) -> str:
    return f"{model.label} ({model.effort} effort)" if model.effort else model.label


def compare(
    score: Score, results: Sequence[TaskResult], floor: float, stored: Sequence[Score]
) -> Evaluation:
    """Scripted scores are compared only with scripted ones, and real with real."""
    alike = [other for other in reversed(stored) if other.scripted == score.scripted]
    before = alike[0].tasks if alike else {}
    same = {
        id: (before[id].outcome, task.outcome)
        for id, task in score.tasks.items()
        if id in before and before[id].fingerprint == task.fingerprint
    }
    return Evaluation(
        verdict=_verdict(score, floor),
        floor=floor,
        score=score,
        baseline=alike[0] if alike else None,
        earlier=tuple(alike[1:]),
        newly_failing=tuple(id for id in same if same[id] == ("passed", "failed")),
        newly_passing=tuple(id for id in same if same[id] == ("failed", "passed")),
        not_compared=tuple(id for id in score.tasks if alike and id not in same),
        tasks=tuple(results),
    )


def _verdict(score: Score, floor: float) -> Verdict:
    """A task that was not measured does not count against the floor."""
    if 1 - score.counts["failed"] / len(score.tasks) + _ROUNDING < floor:
        return "below-floor"
    return "incomplete" if score.counts["unmeasured"] else "passed"
