"""Whether an eval task that is not done has failed, or was not measured.

Only the agents' own failures count as failed.
"""

from collections.abc import Collection, Iterable
from typing import Literal, NamedTuple

from nightcrew.core.limits.budgets import describe_shortfall
from nightcrew.core.limits.spend import Measure
from nightcrew.core.state import events as e
from nightcrew.core.state.run import Run

Outcome = Literal["passed", "failed", "unmeasured"]


class Judgement(NamedTuple):
    outcome: Outcome
    reason: str | None = None
    output: str | None = None


def provider_failure(run: Run, records: Iterable[e.Record]) -> str | None:
    """A normal run would wait hours for its provider. An eval gives up after `retry.attempts`."""
    for request in run.open_requests:
        if request.about == "provider":
            return request.summary
    attempts = run.settings.retry.attempts
    if any(task.attempts.retry.failures >= attempts for task in run.tasks.values()):
        for id, failure in _last_failures(records).items():
            stuck = run.tasks[id].attempts.retry.failures >= attempts
            if stuck and failure.fault in ("outage", "rate_limit"):
                return f"The provider failed {attempts} times in a row. Last: {failure.error}"
    return None


def is_ready_to_score(run: Run) -> bool:
    """Hidden tests take the place of the person who would accept a declared change of tests."""
    [task] = run.backlog
    asked = (request.round for request in run.open_requests if request.about == "tests")
    return task.status == "done" or any(round and round.declared for round in asked)


def judge_unfinished(run: Run, records: Iterable[e.Record], cut: Collection[Measure]) -> Judgement:
    """`cut` are the measures of which the task was granted less than its share."""
    [task] = run.backlog
    for id, failure in _last_failures(records).items():
        if run.tasks[id].status == "shelved" and not _is_agents_fault(run, failure):
            return Judgement("unmeasured", run.tasks[id].reason)
    if task.answer:
        return Judgement("failed", "It gave an answer in place of a change.")
    for request in run.open_requests:
        if request.question and request.question.guess:
            continue
        if request.about != "budget":
            return Judgement("failed", f"It needs a person. {request.summary}")
        if any(short.scope == "day" or short.measure in cut for short in request.shortfalls):
            return Judgement("unmeasured", "The eval's budget ran out during it.")
        # The run's budget is only the task's grant, which `budget.task` sets.
        shorts = [s.but(scope="task") if s.scope == "run" else s for s in request.shortfalls]
        reason = " ".join(map(describe_shortfall, shorts))
        return Judgement("failed" if task.agents.turns else "unmeasured", reason)
    if task.status == "shelved":
        return Judgement("failed", task.reason)
    return Judgement("unmeasured", run.paused or f"Its run is {run.status}.")


def _is_agents_fault(run: Run, failure: e.StepFailed) -> bool:
    task = run.tasks[failure.task]
    if failure.fault != "permanent":
        return failure.fault in ("overflow", "refused")
    if task.phase in ("setup", "delivering"):
        return False
    # A provider that refuses a request has measured nothing. A script that runs out has failed.
    model = run.pins.models_of(task.role)[0]
    return bool(model.script) or not failure.error.startswith((model.name, "This worker"))


def _last_failures(records: Iterable[e.Record]) -> dict[str, e.StepFailed]:
    """For each task whose latest attempt failed."""
    last: dict[str, e.StepFailed] = {}
    for record in records:
        if isinstance(event := record.event, e.StepFailed):
            if event.fault != "cut":
                last[event.task] = event
        elif isinstance(event, e.Outcome):
            last.pop(event.task, None)
    return last
