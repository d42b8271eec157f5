"""The morning report: what is done, what is not and why, what it cost, and what to do next."""

import shlex
from collections import Counter
from collections.abc import Iterator

from nightcrew.core.limits.spend import format_usd
from nightcrew.core.planning.effects import tally as effects_tally
from nightcrew.core.state.pins import prompt_version
from nightcrew.core.state.run import Run
from nightcrew.core.text import count, one_line
from nightcrew.host.home import Home
from nightcrew.journal.store import Journal
from nightcrew.views.conflicts.order import Conflicts, conflicts_of
from nightcrew.views.conflicts.wording import conflict_summary
from nightcrew.views.document import Block, Commands, Heading, Paragraph, Table
from nightcrew.views.links import run_argument
from nightcrew.views.merged_by_hand import landings_of
from nightcrew.views.metrics.alerts import alerts_of
from nightcrew.views.report.bill import cost, invoice
from nightcrew.views.report.cards import answer_lines, pause_notice
from nightcrew.views.report.entries import Entries
from nightcrew.views.report.evidence import last_lines
from nightcrew.views.report.remarks import remarks_by_task
from nightcrew.views.status import view_effects, view_spend, worded_status

_SECTIONS = {
    "Done": ["done"],
    "Answered": ["answered"],
    "On the shelf": ["shelved"],
    "Skipped": ["skipped"],
    "Unfinished": ["working", "waiting", "queued"],
}
_ON_EQUIVALENTS = (
    "An API equivalent is not money spent. It is what the calls on your subscription would have "
    "cost with a key."
)


def headline(run: Run) -> str:
    tally = Counter(worded_status(run, task) for task in run.backlog)
    rest = "".join(f", {n} {status}" for status, n in sorted(tally.items()) if status != "done")
    rest += f", {effects_tally(run)}" if run.settings.effects else ""
    spent = view_spend(run, run.spent)
    return (
        f"Run {run.id} is {run.status}: {tally['done']} of {count(len(run.backlog), 'task')} done"
        f"{rest}. {count(spent.tokens, 'token')}, {cost(spent)}."
    )


def report(journal: Journal, run: Run, home: Home) -> list[Block]:
    pins, remarks = run.pins, remarks_by_task(run, journal.records(run.id))
    landings, conflicts = landings_of(home, journal, run), conflicts_of(home, journal, run)
    entries = Entries(journal, run, remarks, landings, conflicts)
    models = dict.fromkeys(pins.models[role][0].label for role in ("coder", "reviewer"))
    page: list[Block] = [
        Heading(headline(run), 1),
        Paragraph(
            f"{run.settings.repo}, from {pins.base} at {pins.commit[:10]}.\n"
            f"Model: {', reviewed by '.join(models)}. Prompts: {prompt_version(pins.prompts)}."
            + ("" if run.settings.sandbox.isolated else "\nIt ran with no sandbox.")
        ),
        *_fork_and_pruning(run),
        *_usage_limit(run),
        *_needs_you(run, conflicts),
        *_conflicts(run, conflicts),
    ]
    for title, statuses in _SECTIONS.items():
        tasks = [task for task in run.backlog if task.status in statuses]
        page += [Heading(title)] if tasks else []
        page += entries.of(sorted(tasks, key=lambda task: conflicts.rank(task.id)))
    page += _effects(journal, run)
    page += [Paragraph(remarks[""])] if "" in remarks else []
    page += [Heading("The bill"), invoice(run)]
    if run.total.unpriced and run.total.usd:
        page.append(Paragraph(f"The calls of known price cost {format_usd(run.total.usd)}."))
    if run.total.equivalent_usd:
        page.append(Paragraph(_ON_EQUIVALENTS))
    return page + [Paragraph(f"Flagged: {alert.summary}") for alert in alerts_of(journal, run)]


def _fork_and_pruning(run: Run) -> Iterator[Block]:
    if fork := run.fork:
        yield Paragraph(f"Forked from {fork.origin} at {fork.task}@{fork.turn}.")
        yield Commands([(f"nightcrew futures {run_argument(run)}", "see the two side by side")])
    if run.pruned:
        yield Paragraph("Its conversations, output and files were pruned.")


def _usage_limit(run: Run) -> Iterator[Block]:
    if run.usage_limit:
        yield Paragraph(run.usage_limit)
        yield Commands([(f"nightcrew resume {run_argument(run)}", "try before then")])


def _needs_you(run: Run, conflicts: Conflicts) -> Iterator[Block]:
    if run.paused or run.open_requests:
        yield Heading("Needs you")
    yield from pause_notice(run)
    for request in sorted(run.open_requests, key=conflicts.rank_of):
        label = conflicts.label_of(request)
        asker = f", from {request.task}" if request.about == "question" else ""
        lines = [f"{request.about.capitalize()} request {request.id}{asker}: {request.summary}"]
        lines += [f"It {label}."] if label else []
        if (question := request.question) and question.options:
            lines.append(f"Its options: {' | '.join(one_line(o, 500) for o in question.options)}")
        if question and question.guess:
            lines.append(f"Its guess: {one_line(question.guess, 500)}")
        yield Paragraph("\n".join(lines))
        yield Commands([*answer_lines(run, request).values()])
    yield from ignored_signals(run)


def ignored_signals(run: Run) -> Iterator[Block]:
    """Temporal tells a signal's sender that it succeeded, so they may think they have answered."""
    for signal in run.ignored[-3:] if run.open_requests else ():
        name, why = one_line(signal.name, 60), one_line(signal.reason, 300)
        yield Paragraph(f"The signal {name} was ignored: {why}")


def _conflicts(run: Run, conflicts: Conflicts) -> Iterator[Block]:
    if summary := conflict_summary(run, conflicts):
        yield Heading("Conflicts")
        yield from map(Paragraph, summary)


def _effects(journal: Journal, run: Run) -> Iterator[Block]:
    if not (views := view_effects(run)):
        return
    yield Heading("Effects")
    yield Table(["Effect", "Status", ""], [[v.name, v.status, v.detail] for v in views])
    if not run.effects:
        yield Paragraph("They are offered once every task is merged or dropped (nightcrew drop).")
    for effect in run.effects:
        if effect.result in ("failed", "declined"):
            yield from last_lines(journal, effect.output)
            retry = f"nightcrew retry {run_argument(run)} {shlex.quote(effect.spec.name)}"
            yield Commands([(retry, "get a new request for it")])
