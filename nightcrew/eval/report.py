"""An eval's results, for the terminal and for a notification."""

import shlex
from collections.abc import Iterator

from nightcrew.core.limits.spend import format_cost
from nightcrew.core.text import count, listed, one_line
from nightcrew.eval.results import Evaluation, Score
from nightcrew.views.document import Block, Commands, Heading, Output, Paragraph, Table
from nightcrew.views.report.bill import cost


def headline(found: Evaluation) -> str:
    counts, floor = found.score.counts, f"the floor of {_percent(found.floor)}"
    passed = f"{counts['passed']} of {count(len(found.tasks), 'eval task')} passed"
    passed += f", {counts['unmeasured']} not measured" if counts["unmeasured"] else ""
    standing = {
        "passed": f"That meets {floor}.",
        "below-floor": f"That is below {floor}.",
        "incomplete": "The eval is incomplete, and gives no pass rate.",
    }[found.verdict]
    return f"{passed}. {standing}" + " The model is scripted." * found.score.scripted


def page(found: Evaluation) -> list[Block]:
    scores = [("Now", found.score), *([("Baseline", found.baseline)] if found.baseline else [])]
    scores += [("Earlier", score) for score in found.earlier]
    blocks: list[Block] = [
        Heading(headline(found), 1),
        Table(
            ["", "Date", "Model", "Prompts", "Passed", "Tokens", "Cost"],
            [_row(name, score) for name, score in scores],
        ),
        *map(Paragraph, _changes(found)),
        Heading("Tasks"),
        Table(
            ["Task", "Outcome", "Turns", "Cost"],
            [[t.id, t.outcome, str(t.spent.turns), cost(t.spent)] for t in found.tasks],
        ),
    ]
    others = [task for task in found.tasks if task.outcome != "passed"]
    for task in others:
        blocks += [Heading(f"{task.id}: {task.outcome}", 3), Paragraph(task.reason or "")]
        blocks += [Output(task.output)] if task.output else []
    if found.home:
        run = shlex.quote((others or found.tasks)[0].id)
        look = f"NIGHTCREW_HOME={shlex.quote(found.home)} nightcrew report {run}"
        blocks += [
            Heading("To look into it"),
            Commands([(look, "each task is a run with the same id")]),
        ]
    return blocks


def notice(found: Evaluation) -> str:
    """It holds no test output, since it goes to someone else's server."""
    lines = [headline(found), ", ".join(_row("Now", found.score))]
    lines += [", ".join(_row("Baseline", found.baseline))] if found.baseline else []
    failed = [task.id for task in found.tasks if task.outcome == "failed"]
    lines += [f"Failed: {listed(failed, 20)}."] if failed else []
    unmeasured = [task.reason for task in found.tasks if task.outcome == "unmeasured"]
    lines += [f"Not measured: {one_line(str(reason), 300)}" for reason in unmeasured[:1]]
    return "\n".join([*lines, *_changes(found)])


def _changes(found: Evaluation) -> Iterator[str]:
    for title, ids in {
        "Newly failing": found.newly_failing,
        "Newly passing": found.newly_passing,
        "New or changed since the baseline, and so not compared": found.not_compared,
    }.items():
        if ids:
            yield f"{title}: {listed(ids, 50)}."


def _row(name: str, score: Score) -> list[str]:
    coder = score.models.get("coder", "")
    others = [f"{role}: {model}" for role, model in score.models.items() if model != coder]
    rate = "" if score.pass_rate is None else f" ({_percent(score.pass_rate)})"
    return [
        name,
        score.date.isoformat(),
        "; ".join([coder, *others]),
        score.prompts,
        f"{score.counts['passed']} of {len(score.tasks)}{rate}",
        f"{score.tokens:,}",
        format_cost(score.usd, score.equivalent_usd),
    ]


def _percent(share: float) -> str:
    return f"{round(share * 100, 1):g}%"
