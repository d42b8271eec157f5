"""The metrics in Prometheus's text format.

Counters add up every run in the journal. Only runs that are unfinished, and the latest of each
repository, have series of their own, so that the number of series stays level over the years.
"""

from collections.abc import Iterator, Mapping
from typing import get_args

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    Metric,
    SummaryMetricFamily,
)

from nightcrew.core.state.run import RunStatus
from nightcrew.views.metrics.metrics import Measures, Metrics, RunMetrics, Timing

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_Samples = Mapping[tuple[str, ...], float | None]


def prometheus_text(metrics: Metrics) -> str:
    return generate_latest(_Collector(metrics)).decode()


class _Collector:
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics

    def collect(self) -> Iterator[Metric]:
        metrics = self._metrics
        yield from _totals(metrics.total)
        latest = {run.repo: run.id for run in reversed(metrics.runs)}.values()
        yield from _runs([r for r in metrics.runs if r.status != "finished" or r.id in latest])
        yield _gauge(
            "runs",
            "Runs, by status.",
            ["status"],
            {
                (status,): sum(run.status == status for run in metrics.runs)
                for status in get_args(RunStatus)
            },
        )
        yield _gauge(
            "tokens_per_turn_trend",
            "Change of tokens per turn from one run to the next, as a share of the mean.",
            [],
            {(): metrics.trend},
        )
        yield _gauge(
            "job_token_jump_ratio",
            "A repeated job's tokens over its usual tokens, from a jump until it is next done.",
            ["run", "task"],
            {(a.run, a.task): a.tokens / a.usual_tokens for a in metrics.alerts if a.latest},
        )


def _totals(total: Measures) -> Iterator[Metric]:
    spent = total.spent
    plain = {
        "cost_usd": ("Cost of the calls whose price is known.", total.known_usd),
        "input_tokens": ("Input tokens, cached or not.", spent.input_tokens),
        "cached_tokens": ("Input tokens read from the provider's cache.", spent.cached_tokens),
        "output_tokens": ("Output tokens.", spent.output_tokens),
        "turns": ("Turns.", spent.turns),
        "work_seconds": ("Working time.", spent.seconds),
        "token_jumps": ("Requests that grew suddenly.", total.jumps),
        "compactions": ("Conversations that were summarised.", total.compactions),
        "review_rounds": ("Verdicts of reviewers.", total.review_rounds),
        "review_rejections": ("Verdicts that sent a change back.", total.rejections),
        "shelvings": ("Times that a task went on the shelf.", total.shelvings),
    }
    for name, (meaning, value) in plain.items():
        yield CounterMetricFamily(f"nightcrew_{name}", meaning, value)
    yield _counter("detector_hits", "Warnings of a stall.", "detector", total.detector_hits)
    yield _counter("failed_attempts", "Attempts that failed.", "fault", total.failed_attempts)
    tasks: _Samples = {(status,): n for status, n in total.tasks.items()}
    yield _gauge("tasks", "Tasks, by status.", ["status"], tasks)
    landed: _Samples = {
        (outcome,): n for outcome, n in total.landed.items() if any(total.landed.values())
    }
    yield _gauge("done_tasks", "Done tasks, by what the repository says.", ["outcome"], landed)
    yield _summary("tool", "Time that tool calls took.", total.tools)
    yield _summary("model", "Time that models took to answer.", total.models)


def _runs(runs: list[RunMetrics]) -> Iterator[Metric]:
    uses = {(run.id, measure): use for run in runs for measure, use in run.budget.items()}
    labels = ["run", "measure"]
    yield _gauge(
        "run_spent", "What a run has spent.", labels, {k: u.spent for k, u in uses.items()}
    )
    yield _gauge(
        "run_budget", "What a run may spend.", labels, {k: u.limit for k, u in uses.items()}
    )
    per_turn: _Samples = {(run.id,): run.tokens_per_turn for run in runs}
    yield _gauge("run_tokens_per_turn", "A run's tokens over its turns.", ["run"], per_turn)
    cached: _Samples = {(run.id,): run.cache_hit_rate for run in runs}
    yield _gauge("run_cache_hit_ratio", "The share of its input that was cached.", ["run"], cached)


def _gauge(name: str, meaning: str, labels: list[str], samples: _Samples) -> Metric:
    family = GaugeMetricFamily(f"nightcrew_{name}", meaning, labels=labels)
    for values, value in samples.items():
        if value is not None:
            family.add_metric(values, value)
    return family


def _counter(name: str, meaning: str, label: str, counts: Mapping[str, int]) -> Metric:
    family = CounterMetricFamily(f"nightcrew_{name}", meaning, labels=[label])
    for value, count in counts.items():
        family.add_metric([value], count)
    return family


def _summary(label: str, meaning: str, timings: tuple[Timing, ...]) -> Metric:
    family = SummaryMetricFamily(f"nightcrew_{label}_seconds", meaning, labels=[label])
    for timing in timings:
        family.add_metric([timing.name], timing.calls, timing.seconds)
        for quantile, seconds in {"0.5": timing.p50, "0.95": timing.p95}.items():
            family.add_sample(family.name, {label: timing.name, "quantile": quantile}, seconds)
    return family
