"""`[budget]`, `[limits]`, `[timeouts]`, `[retry]` and `[detectors]`."""

from typing import Annotated

from pydantic import Field, field_validator

from nightcrew.core.durations import Duration, TimeOfDay
from nightcrew.core.limits.spend import MEASURES, Measure
from nightcrew.core.settings.fields import Count, Usd
from nightcrew.core.values import Value


class Allowance(Value):
    """An amount of each measure. `core.limits.budgets` says what a missing one means."""

    usd: Usd | None = None
    tokens: Count | None = None
    turns: Count | None = None
    tool_calls: Count | None = None
    time: Duration | None = None

    @property
    def given(self) -> dict[Measure, float]:
        return {m: amount for m in MEASURES if (amount := getattr(self, m)) is not None}


class Budget(Allowance):
    task: Allowance = Allowance()
    day: Allowance = Allowance()
    coder: Allowance = Allowance()
    reviewer: Allowance = Allowance()
    tester: Allowance = Allowance()
    subagent: Allowance = Allowance()


class Limits(Value):
    concurrency: Annotated[Count, Field(le=200)] = 2
    review_rounds: Count = 8
    questions: Annotated[int, Field(ge=0, le=20, strict=True)] = 3
    spawn_depth: Annotated[int, Field(ge=0, le=5, strict=True)] = 0
    requests_per_minute: Count = 3_000
    tokens_per_minute: Count = 100_000_000
    in_flight: Count = 8
    context_tokens: Annotated[Count, Field(ge=1_000)] | None = None
    history_events: Annotated[Count, Field(ge=20, le=10_000)] = 1_000


class Timeouts(Value):
    setup: Duration = 20 * 60
    model: Duration = 25 * 60
    model_idle: Duration = 3 * 60
    command: Duration = 5 * 60
    test: Annotated[tuple[Duration, ...], Field(min_length=1, max_length=10)] = (5 * 60, 20 * 60)
    effect: Duration = 20 * 60
    turn: Duration = 30 * 60
    task: Duration = 2 * 3600
    curfew: TimeOfDay | None = None

    @field_validator("test", mode="before")
    @classmethod
    def _one_limit_is_one_attempt(cls, limits: object) -> object:
        return limits if isinstance(limits, list | tuple) else [limits]


class Retry(Value):
    attempts: Count = 8
    backoff: Duration = 2
    max_backoff: Duration = 5 * 60
    per_task: Count = 60
    crashes: Count = 12
    breaker_failures: Count = 5


Threshold = Annotated[Count, Field(ge=2, le=50)]


class Detectors(Value):
    repeats: Threshold = 3
    alternations: Threshold = 3
    idle_turns: Annotated[Count, Field(ge=2)] = 15
    bad_calls: Threshold = 3
    silent_turns: Threshold = 3
    polish_rounds: Threshold = 3
    grace: Annotated[Count, Field(le=50)] = 3
