"""Budgets: how much each scope may spend, and whether one more step fits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import ceil

from nightcrew.core.durations import format_duration, parse_duration
from nightcrew.core.limits.spend import MEASURES, ROUNDING, Measure, Spend, format_amount
from nightcrew.core.settings import Allowance, Budget
from nightcrew.core.state.evidence import Scope, Shortfall
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task

RUN_DEFAULTS: dict[Measure, float] = {
    "usd": 20,
    "tokens": 200_000_000,
    "turns": 5_000,
    "tool_calls": 15_000,
    "time": 12 * 3600,
}
_TASK_TURNS = 300
"""A task's turns, unless the settings give a number of turns to the task or the run."""
RUNS_PER_DAY = 5


def account(scope: Scope, task: str, day: str) -> str:
    """The name under which a scope's top-ups are kept."""
    return {"task": f"task:{task}", "day": f"day:{day}"}.get(scope, scope)


def default_share(budget: Budget, measure: Measure, whole: float, tasks: int) -> float:
    """Three equal shares, and half at most: a runaway task leaves enough for the others."""
    if measure == "time":
        return whole
    share = whole if tasks == 1 else whole * min(1 / 2, 3 / tasks)
    return min(share, _TASK_TURNS) if measure == "turns" and budget.turns is None else share


def limit(run: Run, scope: Scope, measure: Measure, task: str = "", day: str = "") -> float:
    budget = run.settings.budget
    own: Allowance = budget if scope == "run" else getattr(budget, scope)
    extra = run.top_ups.get(account(scope, task, day), {}).get(measure, 0)
    if measure in own.given:
        return own.given[measure] + extra
    if scope == "run":
        return RUN_DEFAULTS[measure] + extra
    whole = limit(run, "run", measure)
    match scope:
        case "day":
            return RUNS_PER_DAY * max(whole, RUN_DEFAULTS[measure]) + extra
        case "task":
            return default_share(budget, measure, whole, len(run.backlog)) + extra
        case "coder" | "reviewer" | "tester" | "subagent":
            return float("inf")  # The run's budget bounds it.


@dataclass(frozen=True)
class ScopeUsage:
    scope: Scope
    spent: Spend
    reserved: Mapping[Measure, float]
    """The worst cases of its calls in flight."""


@dataclass(frozen=True)
class Fit:
    shortfalls: tuple[Shortfall, ...] = ()
    """Where settled spend leaves no room: a person must decide."""
    crowded: Scope | None = None
    """Where only calls in flight are in the way: they will settle for less."""


def fit(run: Run, task: Task, day: str, usages: Sequence[ScopeUsage], wanted: Spend) -> Fit:
    shortfalls, crowded = [], None
    for usage in usages:
        scope = usage.scope
        for measure in MEASURES:
            if not (needed := wanted.of(measure)):
                continue
            most, spent = limit(run, scope, measure, task.spec.id, day), usage.spent.of(measure)
            if spent < most and _is_default_share(run, scope, measure):
                continue
            if spent + needed > most + ROUNDING:
                shortfalls.append(
                    Shortfall(scope=scope, measure=measure, limit=most, spent=spent, needed=needed)
                )
            elif spent + usage.reserved.get(measure, 0) + needed > most + ROUNDING:
                crowded = scope
    return Fit(tuple(shortfalls), crowded)


def _is_default_share(run: Run, scope: Scope, measure: Measure) -> bool:
    """A task's default budget may be exceeded by one call. The run's budget still bounds it.

    In a long backlog a share can be less than one call's worst case, and no task would start.
    """
    unset = measure not in run.settings.budget.task.given
    return scope == "task" and measure in ("usd", "tokens") and unset


def describe_shortfall(short: Shortfall) -> str:
    spent, most = (format_amount(short.measure, amount) for amount in (short.spent, short.limit))
    key = f"budget.{short.scope}.{short.measure}".replace(".run.", ".")
    text = f"The {short.scope}'s budget has run out: {spent} spent of {most} ({key})"
    if short.measure in ("usd", "tokens"):
        text += f", and the next call may take up to {format_amount(short.measure, short.needed)}"
    return f"{text}."


def describe_top_up(amount: Allowance) -> str:
    """Never rounded, since a person agrees to what it says."""
    return " and ".join(_exactly(measure, more) for measure, more in amount.given.items())


def with_more(amount: Allowance) -> str:
    """The end of a sentence about an answer. It is empty if the answer adds nothing."""
    return f", with {describe_top_up(amount)} more" if amount.given else ""


def _exactly(measure: Measure, amount: float) -> str:
    match measure:
        case "usd":
            return f"${amount:,.2f}" if round(amount, 2) == amount else f"${amount:,.15g}"
        case "time":
            return f"{exact_duration(amount)} of work"
        case "tokens" | "turns" | "tool_calls":
            return format_amount(measure, amount)


def exact_duration(seconds: float) -> str:
    short = format_duration(seconds)
    return short if parse_duration(short) == seconds else f"{seconds:.15g}s"


def suggested_top_up(shortfalls: Sequence[Shortfall]) -> Allowance:
    """Half as much again, or what the next call needs if that is more."""
    amounts: dict[str, float] = {}
    for short in shortfalls:
        enough = max(short.limit / 2, 2 * (short.spent + short.needed - short.limit))
        rounded = ceil(enough * 100) / 100 if short.measure == "usd" else ceil(enough)
        amounts[short.measure] = max(amounts.get(short.measure, 0), rounded)
    return Allowance.model_validate(amounts)
