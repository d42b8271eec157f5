"""The metrics in Prometheus's text format.

Counters add up every run in the journal. Only runs that are unfinished, and the latest of each
repository, have series of their own, so that the number of series stays level over the years.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, get_args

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
_Samples = Mapping[Any, float | None]
"""By the value of the label, or by a tuple of values if there are several labels."""


def prometheus_text(metrics: Metrics) -> str:
    return generate_latest(_Collector(metrics)).decode()


@dataclass
class _Collector:
    metrics: Metrics

    def collect(self) -> Iterator[Metric]:
        runs, alerts = self.metrics.runs, self.metrics.alerts
        yield from _totals(self.metrics.total)
        latest = {run.repo: run.id for run in reversed(runs)}.values()
        yield from _runs([run for run in runs if run.status != "finished" or run.id in latest])
        statuses = {each: sum(run.status == each for run in runs) for each in get_args(RunStatus)}
        yield _gauge("runs", "Runs, by status.", ["status"], statuses)
        yield _gauge(
            "tokens_per_turn_trend",
            "Change of tokens per turn from one run to the next, as a share of the mean.",
            [],
            {(): self.metrics.trend},
        )
        yield _gauge(
            "job_token_jump_ratio",
            "A repeated job's tokens over its usual tokens, from a jump until it is next done.",
            ["run", "task"],
            {(a.run, a.task): a.tokens / a.usual_tokens for a in alerts if a.latest},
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
        "shelvings": ("Times that a task was shelved.", total.shelvings),
    }
    for name, (meaning, value) in plain.items():
        yield CounterMetricFamily(f"nightcrew_{name}", meaning, value)
    yield _counter("detector_hits", "Warnings of a stall.", "detector", total.detector_hits)
    yield _counter("failed_attempts", "Attempts that failed.", "fault", total.failed_attempts)
    yield _gauge("tasks", "Tasks, by status.", ["status"], total.tasks)
    landed = total.landed if any(total.landed.values()) else {}
    yield _gauge("done_tasks", "Done tasks, by what the repository says.", ["outcome"], landed)
    yield _summary("tool", "Time that tool calls took.", total.tools)
    yield _summary("model", "Time that models took to answer.", total.models)


def _runs(runs: list[RunMetrics]) -> Iterator[Metric]:
    uses = {(run.id, measure): use for run in runs for measure, use in run.budget.items()}
    labels = ["run", "measure"]
    spent = {key: use.spent for key, use in uses.items()}
    yield _gauge("run_spent", "What a run has spent.", labels, spent)
    limits = {key: use.limit for key, use in uses.items()}
    yield _gauge("run_budget", "What a run may spend.", labels, limits)
    per_turn = {run.id: run.tokens_per_turn for run in runs}
    yield _gauge("run_tokens_per_turn", "A run's tokens over its turns.", ["run"], per_turn)
    cached = {run.id: run.cache_hit_rate for run in runs}
    yield _gauge("run_cache_hit_ratio", "The share of its input that was cached.", ["run"], cached)


def _gauge(name: str, meaning: str, labels: list[str], samples: _Samples) -> Metric:
    family = GaugeMetricFamily(f"nightcrew_{name}", meaning, labels=labels)
    for key, value in samples.items():
        if value is not None:
            family.add_metric(key if isinstance(key, tuple) else [key], value)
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
