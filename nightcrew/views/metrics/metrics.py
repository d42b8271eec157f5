"""Metrics for each run and for all together. They read no blobs, so they outlast `prune`."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from math import ceil
from statistics import fmean, linear_regression
from typing import get_args

from nightcrew.core.limits.budgets import limit
from nightcrew.core.limits.spend import MEASURES, Measure, Spend
from nightcrew.core.state.run import Run, RunStatus
from nightcrew.core.state.task import Task, TaskStatus
from nightcrew.core.values import Value
from nightcrew.host.home import Home
from nightcrew.journal.store import Journal
from nightcrew.views.landings import Landing, Landings, Outcome, find_landings
from nightcrew.views.metrics.alerts import Alert, find_alerts
from nightcrew.views.metrics.tally import Tally
from nightcrew.views.status import SpendView, spend_as_shown, view_spend

_TREND_RUNS = 20
_LANDINGS_KEPT = 60
"""Seconds. A scrape every few seconds must not be a fetch every few seconds."""


class Timing(Value):
    """The calls of one tool, or the answers of one model."""

    name: str
    calls: int
    share: float
    seconds: float
    p50: float
    p95: float


class Measures(Value):
    spent: SpendView
    known_usd: float
    """The cost of the calls whose price is known. `spent.usd` is None unless that is all."""
    tokens_per_turn: int | None
    added_per_turn: int | None
    """How many more tokens a request has than the previous one, on average."""
    jumps: int
    compactions: int
    cache_hit_rate: float | None
    tasks: dict[TaskStatus, int]
    shelvings: int
    """Times that a task went on the shelf, whether or not it came back."""
    review_rounds: int
    rounds_per_task: float | None
    """Of the tasks that were reviewed."""
    rejections: int
    detector_hits: dict[str, int]
    failed_attempts: dict[str, int]
    landed: dict[Outcome, int]
    """What became of the done tasks."""
    tools: tuple[Timing, ...]
    models: tuple[Timing, ...]


class BudgetUse(Value):
    spent: float
    limit: float
    """With its top-ups."""


class TaskMetrics(Value):
    id: str
    status: TaskStatus
    spent: SpendView
    review_rounds: int
    branch: str | None
    landing: Landing | None


class RunMetrics(Measures):
    id: str
    status: RunStatus
    repo: str
    started: datetime
    forked_from: str | None
    """A fork's measures hold only what it did itself."""
    pruned: bool
    budget: dict[Measure, BudgetUse]
    """It has no `usd` where the price is unknown."""
    by_task: tuple[TaskMetrics, ...]


class Metrics(Value):
    total: Measures
    trend: float | None
    """How tokens per turn change from run to run of late, as a share of their mean."""
    alerts: tuple[Alert, ...]
    runs: tuple[RunMetrics, ...]
    """Newest first."""


class MetricsReader:
    """Keep one for as long as the journal is open: each read counts only the new events."""

    def __init__(self, journal: Journal, home: Home) -> None:
        self._journal, self._home = journal, home
        self._runs: dict[str, Run] = {}
        self._tallies: dict[str, Tally] = defaultdict(Tally)
        self._landings: dict[str, tuple[float, list[str | None], Landings]] = {}
        """For each run: when its repository was asked, about which commits, and the answers."""
        self._counting = threading.Lock()
        self._asking = threading.Lock()  # Separate, so that a slow remote blocks no other read.

    def read(self, ids: Sequence[str] = (), *, since: float = 0, landed: bool = True) -> Metrics:
        """The metrics of these runs, or else of all that started from `since` on.

        Only `landed` looks beyond the journal, at the repositories.
        """
        wanted = {self._journal.run(id).id for id in ids}
        every = [self._run(id) for id in self._journal.run_ids()]
        runs = [run for run in every if (run.id in wanted if ids else run.started >= since)]
        landings = self._ask_repositories(runs) if landed else {}
        with self._counting:
            for run in runs:
                self._count(run)
            each = tuple(self._of_run(run, landings) for run in runs)
            total = self._measures(runs, landings)
        shown = {run.id for run in runs}
        alerts = tuple(alert for alert in find_alerts(every) if alert.run in shown)
        return Metrics(total=total, trend=_trend(each), alerts=alerts, runs=each)

    def _run(self, id: str) -> Run:
        """The journal caches only a few runs' states, and every read needs them all."""
        known = self._runs.get(id)
        if known is None or list(self._journal.records(id, after=known.seq)):
            self._runs[id] = known = self._journal.run(id)
        return known

    def _count(self, run: Run) -> None:
        tally = self._tallies[run.id]
        for record in self._journal.records(run.id, after=tally.seq):
            if record.seq <= run.seq:
                tally.apply(record)

    def _ask_repositories(self, runs: list[Run]) -> dict[str, Landings]:
        def is_fresh(run: Run) -> bool:
            asked, commits, _ = self._landings.get(run.id, (0, None, None))
            return commits == _done_commits(run) and time.monotonic() - asked < _LANDINGS_KEPT

        with self._asking:
            stale = [run for run in runs if not is_fresh(run)]
            found = find_landings(self._home, self._journal, stale)
            for run in stale:
                self._landings[run.id] = (time.monotonic(), _done_commits(run), found[run.id])
            return {run.id: self._landings[run.id][2] for run in runs}

    def _of_run(self, run: Run, landings: dict[str, Landings]) -> RunMetrics:
        measures = self._measures([run], landings)
        budget = {
            measure: BudgetUse(
                spent=round(run.spent.of(measure), 6), limit=limit(run, "run", measure)
            )
            for measure in MEASURES
            if measure != "usd" or (measures.spent.usd is not None and not run.pins.subscribed)
        }

        def of_task(task: Task) -> TaskMetrics:
            return TaskMetrics(
                id=task.id,
                status=task.status,
                spent=view_spend(run, run.spent_on(task)),
                review_rounds=self._tallies[run.id].reviews[task.id],
                branch=task.delivery.branch,
                landing=landings.get(run.id, {}).get(task.id),
            )

        return RunMetrics(
            **dict(measures),
            id=run.id,
            status=run.status,
            repo=run.settings.repo,
            started=datetime.fromtimestamp(int(run.started), UTC),
            forked_from=run.fork.origin if run.fork else None,
            pruned=run.pruned is not None,
            budget=budget,
            by_task=tuple(map(of_task, run.backlog)),
        )

    def _measures(self, runs: list[Run], landings: dict[str, Landings]) -> Measures:
        tallies = [self._tallies[run.id] for run in runs]
        spend = sum((run.spent for run in runs), Spend())
        statuses = Counter(task.status for run in runs for task in run.backlog)
        outcomes = Counter(
            landing.outcome for run in runs for landing in landings.get(run.id, {}).values()
        )
        reviews = [rounds for tally in tallies for rounds in tally.reviews.values()]
        added = [tokens for tally in tallies for tokens in tally.added]
        return Measures(
            spent=_view(runs, spend),
            known_usd=round(spend.usd, 9),
            tokens_per_turn=round(spend.tokens / spend.turns) if spend.turns else None,
            added_per_turn=round(fmean(added)) if added else None,
            jumps=sum(tally.jumps for tally in tallies),
            compactions=sum(tally.compactions for tally in tallies),
            cache_hit_rate=_ratio(spend.cache_read_tokens, spend.input_tokens),
            tasks={status: statuses[status] for status in get_args(TaskStatus)},
            shelvings=sum(tally.shelvings for tally in tallies),
            review_rounds=sum(reviews),
            rounds_per_task=_ratio(sum(reviews), len(reviews)),
            rejections=sum(tally.rejections for tally in tallies),
            detector_hits=sum((tally.detectors for tally in tallies), Counter()),
            failed_attempts=sum((tally.faults for tally in tallies), Counter()),
            landed={outcome: outcomes[outcome] for outcome in get_args(Outcome)},
            tools=_timings(tally.tools for tally in tallies),
            models=_timings(tally.models for tally in tallies),
        )


def _done_commits(run: Run) -> list[str | None]:
    return [task.delivery.commit for task in run.backlog if task.status == "done"]


def _view(runs: list[Run], spend: Spend) -> SpendView:
    """For a single run, its models' prices decide whether a cost of zero is known."""
    unknown = spend.unpriced or (len(runs) == 1 and view_spend(runs[0], spend).usd is None)
    return spend_as_shown(spend, known=not unknown)


def _ratio(part: float, whole: float) -> float | None:
    return round(part / whole, 4) if whole else None


def _timings(of_runs: Iterable[dict[str, list[float]]]) -> tuple[Timing, ...]:
    """The most called first."""
    seconds: dict[str, list[float]] = defaultdict(list)
    for of_run in of_runs:
        for name, each in of_run.items():
            seconds[name] += each
    calls = sum(map(len, seconds.values()))

    def timing(name: str, each: list[float]) -> Timing:
        p50, p95 = (each[ceil(len(each) * share) - 1] for share in (0.5, 0.95))
        share, total = round(len(each) / calls, 4), round(sum(each), 3)
        return Timing(name=name, calls=len(each), share=share, seconds=total, p50=p50, p95=p95)

    timings = (timing(name, sorted(each)) for name, each in seconds.items())
    return tuple(sorted(timings, key=lambda timing: (-timing.calls, timing.name)))


def _trend(runs: Sequence[RunMetrics]) -> float | None:
    """A fork starts with a full context, so it would skew the line."""
    own = (run for run in reversed(runs) if not run.forked_from)
    values = [run.tokens_per_turn for run in own if run.tokens_per_turn][-_TREND_RUNS:]
    if len(values) < 2:
        return None
    return _ratio(linear_regression(range(len(values)), values).slope, fmean(values))
