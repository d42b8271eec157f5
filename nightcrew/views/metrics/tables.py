"""The output of `nightcrew metrics`, as sentences and tables."""

import shlex
from collections.abc import Iterator, Mapping
from typing import TypeVar

from nightcrew.core.durations import format_latency
from nightcrew.core.limits.spend import Measure, format_amount, format_cost, format_usd
from nightcrew.core.text import count, one_line
from nightcrew.views.document import Block, Commands, Heading, Paragraph, Table
from nightcrew.views.metrics.metrics import Measures, Metrics, RunMetrics, Timing

_RUNS_SHOWN = 20
_NONE = "-"
_Name = TypeVar("_Name", bound=str)


def metrics_page(metrics: Metrics) -> list[Block]:
    total, runs = metrics.total, metrics.runs[:_RUNS_SHOWN]
    cost = format_cost(total.known_usd, total.spent.equivalent_usd)
    if total.spent.usd is None:
        cost = f"{cost} and calls of unknown price" if total.known_usd else "price unknown"
    some = f"The latest {len(runs)} runs" if len(runs) < len(metrics.runs) else "Runs"
    return [
        Heading(
            f"{count(len(metrics.runs), 'run')}: {total.tasks['done']:,} of "
            f"{count(sum(total.tasks.values()), 'task')} done. "
            f"{count(total.spent.tokens, 'token')}, {cost}.",
            1,
        ),
        *map(Paragraph, _sentences(total, metrics.trend)),
        Heading(some),
        Table(
            ["Run", "Started", "Done", "Landed", "Spent", "Tokens/turn", "Cached", "Reviews"],
            list(map(_row, runs)),
        ),
        *_timings("Tool", total.tools),
        *_timings("Model", total.models),
        *_branches(runs),
        *_alerts(metrics, {run.id for run in runs}),
    ]


def _sentences(total: Measures, trend: float | None) -> Iterator[str]:
    yield f"Tasks: {_counts(total.tasks)}. Shelved {count(total.shelvings, 'time')}."
    if any(total.landed.values()):
        yield f"Done tasks, in the repository: {_counts(total.landed)}."
    if total.tokens_per_turn is not None:
        drift = "" if trend is None else f", trending {trend:+z.0%} a run"
        yield f"Tokens per turn: {total.tokens_per_turn:,}{drift}."
        yield f"Cache hit rate: {_percent(total.cache_hit_rate)} of input tokens."
    if total.added_per_turn is not None:
        yield (
            f"Context: {total.added_per_turn:+,} tokens a turn, {count(total.jumps, 'jump')}, "
            f"{count(total.compactions, 'compaction')}."
        )
    if total.rounds_per_task is not None:
        yield (
            f"Review rounds: {total.review_rounds:,}, or {total.rounds_per_task:.1f} for each "
            f"reviewed task. The reviewer rejected {total.rejections:,}."
        )
    yield f"Detector hits: {_counts(total.detector_hits)}."
    yield f"Failed attempts: {_counts(total.failed_attempts)}."


def _counts(counts: Mapping[_Name, int]) -> str:
    return ", ".join(f"{n:,} {name}" for name, n in counts.items() if n) or "none"


def _percent(share: float | None) -> str:
    return _NONE if share is None else f"{share:.0%}"


def _row(run: RunMetrics) -> list[str]:
    measure: Measure = "usd" if "usd" in run.budget else "tokens"
    use = run.budget[measure]
    spent = format_usd(use.spent) if measure == "usd" else f"{use.spent:,.0f}"
    share = f" ({use.spent / use.limit:.0%})" if use.limit else ""
    asked = sum(run.landed.values()) > run.landed["unknown"]
    return [
        one_line(run.id, 200) + " (fork)" * bool(run.forked_from),
        f"{run.started.astimezone():%m-%d %H:%M}",
        f"{run.tasks['done']}/{len(run.by_task)}",
        str(run.landed["landed"]) if asked else _NONE,
        f"{spent} of {format_amount(measure, use.limit)}{share}",
        _NONE if run.tokens_per_turn is None else f"{run.tokens_per_turn:,}",
        _percent(run.cache_hit_rate),
        str(run.review_rounds),
    ]


def _timings(what: str, timings: tuple[Timing, ...]) -> Iterator[Block]:
    def row(timing: Timing) -> list[str]:
        times = map(format_latency, (timing.p50, timing.p95, timing.seconds))
        return [one_line(timing.name), f"{timing.calls:,}", _percent(timing.share), *times]

    if timings:
        yield Heading(f"{what}s")
        yield Table([what, "Calls", "Share", "Median", "p95", "Total"], list(map(row, timings)))


def _branches(runs: tuple[RunMetrics, ...]) -> Iterator[Block]:
    """For one run, every done task. For several, those that have not landed."""
    rows = [
        [one_line(run.id, 200), task.id, task.landing.outcome, task.landing.detail]
        for run in runs
        for task in run.by_task
        if task.landing and (len(runs) == 1 or task.landing.outcome != "landed")
    ]
    if rows:
        yield Heading("In the repository" if len(runs) == 1 else "Done, but not landed")
        yield Table(["Run", "Task", "Outcome", ""], rows)


def _alerts(metrics: Metrics, shown: set[str]) -> Iterator[Block]:
    """These come last, so that they are still on screen when the output ends."""
    if alerts := [alert for alert in metrics.alerts if alert.latest or alert.run in shown]:
        yield Heading("Alerts")
    for alert in alerts:
        yield Paragraph(alert.summary)
        run, first = shlex.quote(alert.run), f"{alert.task}@1"
        usual = shlex.quote(f"{alert.compare_with}:{alert.compare_task}@1")
        yield Commands(
            [
                (f"nightcrew trace {run} --task {alert.task}", "see where the tokens went"),
                (f"nightcrew context {run} {first} --diff {usual}", "compare how they began"),
            ]
        )
