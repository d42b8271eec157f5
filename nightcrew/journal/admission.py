"""Whether a step may start now. One transaction checks the breaker, budgets and rate limits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from nightcrew.core.approvals.kinds.budget import ask_for_budget
from nightcrew.core.approvals.kinds.provider import ask_about_provider
from nightcrew.core.limits import budgets
from nightcrew.core.limits.rates import POLL, Hold, hold_for_rates
from nightcrew.core.limits.spend import Spend
from nightcrew.core.state.events import Event, TaskShelved
from nightcrew.core.state.evidence import Scope
from nightcrew.core.state.pins import Model
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import TESTER, Task
from nightcrew.journal.daily_limit import check_daily_limit
from nightcrew.journal.ledger import LEASE, Reservation
from nightcrew.journal.store import Transaction

_A_MOMENT = 0.001
_BREAKER_POLL = 30.0


@dataclass(frozen=True)
class CostEstimate:
    """A call that a step could make."""

    model: Model
    worst: Spend
    likely_tokens: int


@dataclass(frozen=True)
class Refused:
    """Waiting will not help. These events ask a person, or shelve the task."""

    events: list[Event]


def admit_call(
    tx: Transaction,
    run: Run,
    task: Task,
    estimates: Sequence[CostEstimate],
    daily_limit: float | None = None,
) -> CostEstimate | Hold | Refused:
    """Reserve the worst case of the first estimate whose model can be called, or say why not."""
    estimate, limits = _choose(tx, run, task, estimates), run.settings.limits
    if not isinstance(estimate, CostEstimate):
        return estimate
    if over := check_daily_limit(tx.ledger, tx.now, daily_limit, estimate.worst):
        return over if isinstance(over, Hold) else Refused(ask_about_provider(run, task, over))
    # A turn is of no use unless it can go on to call a tool, and has time to.
    if no := _check_budgets(tx, run, task, estimate.worst.but(tool_calls=1, time=_A_MOMENT)):
        return no
    if estimate.likely_tokens > limits.tokens_per_minute:
        reason = (
            f"One request holds about {estimate.likely_tokens:,} tokens, more than "
            "limits.tokens_per_minute allows. Raise that, or lower limits.context_tokens."
        )
        return Refused([TaskShelved(task=task.id, reason=reason)])
    traffic = tx.ledger.traffic(estimate.model.endpoint)
    if hold := hold_for_rates(traffic, limits, estimate.worst.tokens, tx.now):
        return hold
    _reserve(tx, run, task, estimate)
    return estimate


def _choose(
    tx: Transaction, run: Run, task: Task, estimates: Sequence[CostEstimate]
) -> CostEstimate | Hold | Refused:
    """A fallback may cost money, so it stands in for a used-up subscription only on request."""
    answer, holds = run.settings.on_usage_limit(task.role), list[Hold]()
    for estimate in estimates:
        model = estimate.model
        limit = tx.ledger.usage_limit(model.name) if model.subscription else None
        if limit and limit.wait(run, tx.now):
            if answer == "pause" and not holds:
                return Refused(limit.pause(run, task, model, tx.now))
            holds.append(limit.hold(run, model, tx.now))
            if answer != "fallback":
                break
        elif wait := tx.ledger.breaker(model.circuit).wait(tx.now):
            detail = f"Waiting for {model.endpoint} to recover: its circuit breaker is open."
            holds.append(Hold("breaker", detail, min(wait, _BREAKER_POLL)))
        else:
            return estimate
    soonest = min(holds, key=lambda hold: hold.until or 0)
    return replace(soonest, seconds=min(hold.seconds for hold in holds))


def admit_tool(tx: Transaction, run: Run, task: Task) -> Hold | Refused | None:
    return _check_budgets(tx, run, task, Spend(tool_calls=1))


def _check_budgets(tx: Transaction, run: Run, task: Task, wanted: Spend) -> Hold | Refused | None:
    day, role = run.pins.day_of(tx.now), task.role
    everyone = tx.ledger.reservations() if wanted.tokens else []
    ours = [call for call in everyone if call.run == run.id]
    with_tester = (task.spec.id, task.spec.id + TESTER)
    usages = [
        _usage("task", run.spent_on(task), [c for c in ours if c.task in with_tester]),
        _usage(role, run.by_role.get(role, Spend()), [c for c in ours if c.role == role]),
        _usage("run", run.spent, ours),
        _usage("day", tx.ledger.day(day), everyone),
    ]
    fit = budgets.fit(run, task, day, usages, wanted)
    if fit.shortfalls:
        return Refused(ask_for_budget(run, task, day, fit.shortfalls))
    if fit.crowded:
        detail = f"Waiting for calls in flight, which hold the rest of the {fit.crowded}'s budget."
        return Hold("budget", detail, POLL)
    return None


def _usage(scope: Scope, spent: Spend, calls: Sequence[Reservation]) -> budgets.ScopeUsage:
    tokens, usd = sum(call.tokens for call in calls), sum(call.usd for call in calls)
    return budgets.ScopeUsage(scope, spent, {"tokens": tokens, "usd": usd, "turns": len(calls)})


def _reserve(tx: Transaction, run: Run, task: Task, estimate: CostEstimate) -> None:
    reservation = Reservation(
        run=run.id,
        task=task.id,
        attempt=task.attempts.count + 1,
        role=task.role,
        endpoint=estimate.model.endpoint,
        circuit=estimate.model.circuit,
        admitted=tx.now,
        lease=tx.now + LEASE,
        tokens=estimate.worst.tokens,
        usd=estimate.worst.usd,
    )
    tx.ledger.reserve(reservation)
    breaker = tx.ledger.breaker(reservation.circuit)
    if (probing := breaker.admitting(reservation.name)) != breaker:
        tx.ledger.set_breaker(reservation.circuit, probing)
