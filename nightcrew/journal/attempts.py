"""Recording attempts, so that a step has one outcome however often it is delivered.

`begin` records the intent under a new fencing number, unless the task has moved on. The caller
acts. `finish` records the outcome, unless a newer attempt has begun since.
"""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from nightcrew.core.limits.breaker import Signal
from nightcrew.core.limits.caching import needs_long_cache
from nightcrew.core.limits.rates import Hold
from nightcrew.core.limits.spend import Spend
from nightcrew.core.limits.usage_limits import UsageLimit
from nightcrew.core.planning.failures import Failure, answer_failure
from nightcrew.core.planning.pending_events import (
    pause_at_curfew,
    pending_for_run,
    pending_for_task,
)
from nightcrew.core.planning.plans import Step, TaskPlan, next_step, plan_for
from nightcrew.core.state.events import Event, Outcome, StepFact, StepStarted, TaskHeld, TaskShelved
from nightcrew.core.state.pins import Model
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import count
from nightcrew.journal.admission import CostEstimate, Refused, admit_call, admit_tool
from nightcrew.journal.store import Transaction

Estimator = Callable[[Run, Task], Sequence[CostEstimate]]
F = TypeVar("F", bound=StepFact)


@dataclass(frozen=True)
class Attempt:
    run: Run
    """As it stood with the intent recorded, which pins the attempt's inputs."""
    task: Task
    intent: StepStarted
    model: Model | None

    def is_newest(self, run: Run) -> bool:
        current = run.tasks[self.task.id].attempts.current
        return current is not None and current.attempt == self.intent.attempt

    def may_continue(self, run: Run) -> bool:
        return self.is_newest(run) and not run.stopped and not run.tasks[self.task.id].dropped


@dataclass(frozen=True)
class Done:
    outcome: Outcome
    also: Sequence[Event] = ()


def begin(
    tx: Transaction,
    step: Step,
    estimator: Estimator | None = None,
    daily_limit: float | None = None,
) -> Attempt | TaskPlan:
    task = tx.run(step.run).tasks[step.task]
    if task.attempts.current and task.attempts.current.step == step.key:
        _record_lost(tx, step.run, task.id)
    if estimator:
        for reservation in tx.ledger.expired_reservations():
            _record_lost(tx, reservation.run, reservation.task)
    run, task = record_pending_events(tx, step.run, step.task)
    due = next_step(run, task)
    is_busy = task.attempts.current or task.attempts.retry.retry_at > tx.now
    if due is None or due.key != step.key or is_busy:
        return plan_for(run, task, tx.now)

    charge = Spend(tool_calls=int(step.does == "tool" and not task.attempts.retry.begun))
    answer: CostEstimate | Hold | Refused | None = None
    if estimator:
        answer = admit_call(tx, run, task, _willing(run, task, estimator(run, task)), daily_limit)
    elif charge.tool_calls:
        answer = admit_tool(tx, run, task)
    if isinstance(answer, Hold | Refused):
        return _not_admitted(tx, run, task, answer)

    intent = StepStarted(
        task=task.id,
        step=step.key,
        attempt=task.attempts.count + 1,
        role=task.role if estimator or step.does == "tool" else None,
        does=step.does,
        spend=charge,
    )
    if answer:
        fallback = answer.model != run.pins.models_of(task.role)[0]
        intent = intent.but(model=answer.model.name, fallback=fallback, reserved=answer.worst)
        if step.does == "model":
            intent = intent.but(long_cache=needs_long_cache(run, task, answer.model))
    run = tx.append(run.id, [intent])
    return Attempt(run, run.tasks[task.id], intent, answer.model if answer else None)


def _willing(run: Run, task: Task, estimates: Sequence[CostEstimate]) -> Sequence[CostEstimate]:
    """A model that has refused a conversation is not sent it again, while there is another."""
    models = run.pins.models_of(task.role)
    refusing = [model for n, model in enumerate(models) if n in task.conversation.refused_by]
    return [estimate for estimate in estimates if estimate.model not in refusing] or estimates


def finish(tx: Transaction, attempt: Attempt, result: Done | Failure, seconds: float) -> TaskPlan:
    id, name = attempt.run.id, attempt.task.id
    if attempt.is_newest(tx.run(id)):
        if attempt.model and attempt.model.subscription:
            _track_usage_limit(tx, attempt, attempt.model.name, result)
        if isinstance(result, Failure):
            _fail(tx, id, name, result.but(spend=result.spend.but(time=round(seconds, 3))))
        else:
            outcome = result.outcome.but(spend=result.outcome.spend.but(time=round(seconds, 3)))
            _settle_call(tx, id, name, outcome.spend, "answered")
            tx.append(id, [for_attempt(attempt.intent, outcome), *result.also])
    requests = len(tx.run(id).requests)
    run, task = record_pending_events(tx, id, name)
    return plan_for(run, task, tx.now).but(news=len(run.requests) > requests)


def for_attempt(intent: StepStarted, fact: F) -> F:
    """`fact`, with the step key and fencing number of its attempt."""
    return fact.but(step=intent.step, attempt=intent.attempt, role=intent.role)


def record_pending_events(tx: Transaction, id: str, name: str) -> tuple[Run, Task]:
    run = tx.append(id, pause_at_curfew(tx.run(id), tx.now))
    while due := pending_for_task(run, run.tasks[name]):
        run = tx.append(id, due)
    return run, run.tasks[name]


def record_all_pending_events(tx: Transaction, id: str) -> Run:
    """Record all that is due. A task with no step to take has no workflow to do that for it."""
    # One task's events may make others due for the tasks that depend on it, in any order.
    run = tx.run(id)
    while behind := [task.id for task in run.tasks.values() if pending_for_task(run, task)]:
        for name in behind:
            run, _ = record_pending_events(tx, id, name)
    while due := pending_for_run(tx.run(id), tx.now):
        tx.append(id, due)
    return tx.run(id)


def record_workflow_failure(tx: Transaction, id: str, name: str, error: str, in_a_row: int) -> None:
    """The task's workflow has failed, which no step could record."""
    if tx.run(id).tasks[name].attempts.current:
        _record_lost(tx, id, name)
    if not (run := tx.run(id)).tasks[name].active:
        return
    if in_a_row % run.settings.retry.attempts:
        detail = f"Its workflow failed, and will be started again: {error}"
        tx.append(id, [TaskHeld(task=name, cause="failure", detail=detail)])
    else:
        reason = f"Its workflow failed {count(in_a_row, 'time')} (retry.attempts). Last: {error}"
        tx.append(id, [TaskShelved(task=name, reason=reason)])


def _not_admitted(tx: Transaction, run: Run, task: Task, answer: Hold | Refused) -> TaskPlan:
    wait, news = 0.0, False
    if isinstance(answer, Refused):
        run = tx.append(run.id, answer.events)
    else:
        wait = answer.seconds
        if task.held != answer.cause or (answer.until and task.reason != answer.detail):
            held = TaskHeld(task=task.id, cause=answer.cause, detail=answer.detail)
            run, news = tx.append(run.id, [held.but(until=answer.until)]), bool(answer.until)
    return plan_for(run, run.tasks[task.id], tx.now, wait).but(news=news)


def _track_usage_limit(
    tx: Transaction, attempt: Attempt, model: str, result: Done | Failure
) -> None:
    """A reply shows that a limit has been lifted only if its call began after that was met."""
    if isinstance(result, Done):
        call = tx.ledger.reservation(attempt.run.id, attempt.task.id)
        if call and 0 < tx.ledger.usage_limit(model).met < call.admitted:
            tx.ledger.set_usage_limit(model, UsageLimit())
    elif result.fault == "usage_limit":
        tx.ledger.set_usage_limit(model, UsageLimit.met_at(tx.now, result.retry_after))


def _record_lost(tx: Transaction, id: str, name: str) -> None:
    """Close an attempt that never reported. A request that it sent costs its worst case."""
    attempts = tx.run(id).tasks[name].attempts
    sent = attempts.current if attempts.sent else None
    spend = sent.reserved.but(turns=0) if sent else Spend()
    _fail(tx, id, name, Failure(fault="lost", error="The worker died or froze.", spend=spend))


_SIGNALS: dict[str, Signal] = {
    "outage": "outage",
    "error": "unknown",
    "lost": "unknown",
    "cut": "unknown",
}


def _fail(tx: Transaction, id: str, name: str, failure: Failure) -> None:
    run = tx.run(id)
    task = run.tasks[name]
    assert task.attempts.current, "only an attempt that has begun can fail"
    is_open = _settle_call(tx, id, name, failure.spend, _SIGNALS.get(failure.fault, "answered"))
    failed, also = answer_failure(
        run,
        task,
        failure,
        breaker_open=is_open and failure.fault == "outage",
        now=tx.now,
        luck=random.random(),
    )
    tx.append(id, [for_attempt(task.attempts.current, failed), *also])


def _settle_call(tx: Transaction, id: str, name: str, spend: Spend, signal: Signal) -> bool:
    """Release the task's reservation, if it has one. Returns whether its breaker is open."""
    if (call := tx.ledger.reservation(id, name)) is None:
        return False
    tx.ledger.settle(id, name, spend)
    before, retry = tx.ledger.breaker(call.circuit), tx.run(id).settings.retry
    if (breaker := before.after(call.name, call.admitted, signal, tx.now, retry)) != before:
        tx.ledger.set_breaker(call.circuit, breaker)
    return breaker.is_open
