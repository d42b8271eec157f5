"""Alerts for a repeated job whose cost has jumped.

A job is a brief in a repository. Only runs that got it done say what it usually takes, since one
that failed early would make every later one look expensive. A fork is an experiment, not a repeat.
"""

from collections import defaultdict
from collections.abc import Iterable
from statistics import median

from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import count
from nightcrew.core.values import Value
from nightcrew.journal.store import Journal

_TIMES_USUAL = 2
_RUNS_REMEMBERED = 10
_RUNS_SEARCHED = 50


class Alert(Value):
    run: str
    task: str
    tokens: int
    usual_tokens: int
    """The median of the job's latest runs."""
    earlier_runs: int
    compare_with: str
    compare_task: str
    """The one of those runs that is nearest the median, and the job's id there."""
    latest: bool
    """The job has not been done since, so the cause may still be there."""
    summary: str


def alerts_of(journal: Journal, run: Run) -> list[Alert]:
    """One run's, judged by the journal's latest runs. It is cheap enough for a report."""
    others = (journal.run(id) for id in journal.run_ids(_RUNS_SEARCHED) if id != run.id)
    return [alert for alert in find_alerts([*others, run]) if alert.run == run.id]


def find_alerts(runs: Iterable[Run]) -> list[Alert]:
    """Newest first."""
    done: dict[tuple[str, str], list[tuple[Run, Task]]] = defaultdict(list)
    found: list[tuple[tuple[str, str], Run, Alert]] = []
    for run in sorted((run for run in runs if not run.fork), key=lambda run: run.started):
        jobs = [((run.settings.repo, task.spec.brief), task) for task in run.backlog]
        for job, task in jobs:
            if alert := _alert(run, task, done[job][-_RUNS_REMEMBERED:]):
                found.append((job, run, alert))
        for job, task in jobs:
            if task.status == "done":
                done[job].append((run, task))
    return [
        alert.but(latest=done[job][-1][0].started <= run.started)
        for job, run, alert in reversed(found)
    ]


def _alert(run: Run, task: Task, earlier: list[tuple[Run, Task]]) -> Alert | None:
    usual = round(median(old.spent.tokens for _, old in earlier)) if earlier else 0
    tokens = task.spent.tokens
    if not usual or tokens < _TIMES_USUAL * usual:
        return None
    typical, old = min(reversed(earlier), key=lambda pair: abs(pair[1].spent.tokens - usual))
    return Alert(
        run=run.id,
        task=task.id,
        tokens=tokens,
        usual_tokens=usual,
        earlier_runs=len(earlier),
        compare_with=typical.id,
        compare_task=old.id,
        latest=True,
        summary=(
            f"{task.id} took {tokens:,} tokens in run {run.id}, {tokens / usual:.1f} times the "
            f"usual {usual:,} of its {count(len(earlier), 'earlier run')}: {_shape(task)}, "
            f"against {_shape(old)} in {typical.id}."
        ),
    )


def _shape(task: Task) -> str:
    turns = task.agents.turns
    return f"{count(turns, 'turn')} of {task.spent.tokens // max(turns, 1):,} tokens"
