"""One budget for the whole eval. Each run is granted a part, and returns what it does not spend."""

from dataclasses import dataclass, field

from nightcrew.core.limits.budgets import RUN_DEFAULTS, default_share
from nightcrew.core.limits.spend import Measure, Spend
from nightcrew.core.settings import Allowance, Budget

_SHARED: tuple[Measure, ...] = ("usd", "tokens", "turns", "tool_calls")
_ROUNDING = 1e-9


@dataclass
class EvalBudget:
    budget: Budget
    tasks: int
    spent: Spend = field(default_factory=Spend)
    granted: dict[str, Allowance] = field(default_factory=dict)

    def total(self, measure: Measure) -> float:
        return self.budget.given.get(measure, RUN_DEFAULTS[measure])

    def share(self, measure: Measure) -> float:
        """What each task may spend. It is the same for all, whatever their order."""
        if measure in self.budget.task.given:
            return self.budget.task.given[measure]
        share = default_share(self.budget, measure, self.total(measure), self.tasks)
        return share if measure == "usd" else max(int(share), 1)

    def grant(self, id: str) -> Budget | None:
        """The budget of a task's run. None if it must wait for others, or nothing is left."""
        amounts: dict[str, float] = {}
        for measure in _SHARED:
            held = sum(grant.given[measure] for grant in self.granted.values())
            left = self.total(measure) - self.spent.of(measure) - held
            if left + _ROUNDING >= self.share(measure):
                amounts[measure] = self.share(measure)
            elif self.granted or left <= 0:
                return None
            else:
                amounts[measure] = left
        self.granted[id] = Allowance.model_validate(amounts)
        # Left unset, the day's limit would follow from one run's grant, and stop a long eval.
        day = {m: self.total(m) for m in _SHARED} | {"time": self.total("time") * self.tasks}
        return self.budget.model_copy(update=amounts).but(
            task=Allowance(time=self.budget.task.time),
            day=Allowance.model_validate(day | self.budget.day.given),
        )

    def settle(self, id: str, spent: Spend) -> set[Measure]:
        """Returns the measures of which the task was granted less than its share."""
        self.spent += spent
        return {m for m, amount in self.granted.pop(id).given.items() if amount < self.share(m)}
