"""The morning report: what is done, what is not and why, what it cost, and what to do next."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from nightcrew.core.limits.spend import format_usd
from nightcrew.core.names import PARTIAL_SUFFIX
from nightcrew.core.planning.effects import tally as effects_tally
from nightcrew.core.review.caveats import caveats_of
from nightcrew.core.review.submissions import branch_is_current
from nightcrew.core.state.pins import prompt_version
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import TESTER, Task
from nightcrew.core.test_integrity.layout import runs_no_tests
from nightcrew.core.text import count, first_line, listed, one_line
from nightcrew.journal.store import Journal
from nightcrew.views.document import Block, Commands, Heading, Output, Paragraph, Table
from nightcrew.views.metrics.alerts import alerts_of
from nightcrew.views.report.bill import cost, invoice
from nightcrew.views.report.cards import answer_lines, run_argument
from nightcrew.views.report.evidence import base_state, last_lines, new_tests, review, tester
from nightcrew.views.report.remarks import remarks_by_task
from nightcrew.views.status import view_effects, view_spend, view_task, worded_status

_SECTIONS = {
    "Done": ["done"],
    "Answered": ["answered"],
    "On the shelf": ["shelved"],
    "Skipped": ["skipped"],
    "Unfinished": ["working", "waiting", "queued"],
}
_RETRY = "continue; add --reload-config if you changed a setting"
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


def report(journal: Journal, run: Run) -> list[Block]:
    pins, remarks = run.pins, remarks_by_task(run, journal.records(run.id))
    models = dict.fromkeys(pins.models[role][0].label for role in ("coder", "reviewer"))
    page: list[Block] = [
        Heading(headline(run), 1),
        Paragraph(
            f"{run.settings.repo}, from {pins.base} at {pins.commit[:10]}.\n"
            f"Model: {', reviewed by '.join(models)}. Prompts: {prompt_version(pins.prompts)}."
            + ("" if run.settings.sandbox.isolated else "\nIt ran with no sandbox.")
        ),
        *_fork_and_pruning(run),
        *([Paragraph(run.usage_limit)] if run.usage_limit else []),
        *_needs_you(run),
    ]
    for title, statuses in _SECTIONS.items():
        tasks = [task for task in run.backlog if task.status in statuses]
        page += [Heading(title)] if tasks else []
        for group in _grouped(tasks):
            if len(group) > 1:
                page += _could_not_start(journal, run, group)
            else:
                page += _task(journal, run, group[0], remarks)
    page += _effects(journal, run)
    page += [Paragraph(remarks[""])] if "" in remarks else []
    page += [Heading("The bill"), invoice(run)]
    if run.total.unpriced and run.total.usd:
        page.append(Paragraph(f"The calls of known price cost {format_usd(run.total.usd)}."))
    if run.total.equivalent_usd:
        page.append(Paragraph(_ON_EQUIVALENTS))
    return page + [Paragraph(f"Flagged: {alert.summary}") for alert in alerts_of(journal, run)]


def _grouped(tasks: list[Task]) -> Iterable[list[Task]]:
    """Tasks that could not start for the same reason share an entry."""
    groups = defaultdict(list)
    for task in tasks:
        not_started = task.status == "shelved" and not task.files.start
        groups[not_started, task.reason if not_started else task.id].append(task)
    return groups.values()


def _could_not_start(journal: Journal, run: Run, tasks: list[Task]) -> Iterator[Block]:
    ids = [task.id for task in tasks]
    yield Heading(f"{count(len(ids), 'task')} could not start: {listed(ids, 20)}", 3)
    yield Paragraph(str(tasks[0].reason))
    yield from last_lines(journal, tasks[0].output)
    if not run.pruned:
        first, *rest = (f"nightcrew retry {run_argument(run)} {id}" for id in ids)
        yield Commands([(first, _RETRY), *((command, "likewise") for command in rest)])


def _task(journal: Journal, run: Run, task: Task, remarks: dict[str, str]) -> Iterator[Block]:
    if task.answer:
        yield from _answered(task)
    else:
        yield from _done(run, task) if task.status == "done" else _not_done(journal, run, task)
    yield from base_state(task)
    yield from (Paragraph(f"Flagged: {flag}") for flag in caveats_of(task))
    if remark := remarks.get(task.id):
        yield Paragraph(remark)
    if remark := remarks.get(task.id + TESTER):
        yield Paragraph(f"Its tester: {remark}")
    if not run.pruned and (commands := list(_next_steps(run, task))):
        yield Commands(commands)


def _fork_and_pruning(run: Run) -> Iterator[Block]:
    if fork := run.fork:
        yield Paragraph(f"Forked from {fork.origin} at {fork.task}@{fork.turn}.")
        yield Commands([(f"nightcrew futures {run_argument(run)}", "see the two side by side")])
    if run.pruned:
        yield Paragraph("Its conversations, output and files were pruned.")


def pause_notice(run: Run) -> Iterator[Block]:
    if run.paused:
        yield Paragraph(f"The run is on hold: {run.paused}.")
        yield Commands([(f"nightcrew resume {run_argument(run)}", "continue")])


def _needs_you(run: Run) -> Iterator[Block]:
    if run.paused or run.open_requests:
        yield Heading("Needs you")
    yield from pause_notice(run)
    for request in run.open_requests:
        yield Paragraph(f"{request.about.capitalize()} request {request.id}: {request.summary}")
        yield Commands([*answer_lines(run, request).values()])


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


def _done(run: Run, task: Task) -> Iterator[Block]:
    last = task.checks.rounds[-1]
    merged, branch = task.delivery.merged, task.delivery.branch
    where = f"Merged into {run.pins.base} as {merged[:10]}" if merged else f"On {branch}"
    yield Heading(f"{task.id}: {one_line(last.subject)}", 3)
    passed = "It passed the tests and the review"
    if last.tests and runs_no_tests(last.tests.command):
        passed = "No tests were run, since the settings have none. It passed the review"
    submissions = count(len(task.checks.rounds), "submission")
    yield Paragraph(f"{where}: {last.change.size}. {passed} after {submissions}.")
    if run.was_added(task) and task.files.start and not merged and not task.spec.after:
        yield Paragraph(f"It was added later, and is based on {task.files.start.commit[:10]}.")
    if task.delivery.pull_request:
        yield Paragraph(f"Its pull request: {task.delivery.pull_request.url}")
    if task.spec.after and not merged:
        yield Paragraph(f"Its branch also holds the work of {', '.join(task.spec.after)}.")
    yield from new_tests(last)
    yield from tester(task)
    yield from review(last)


def _answered(task: Task) -> Iterator[Block]:
    yield Heading(f"{task.id}: {one_line(first_line(task.spec.brief))}", 3)
    yield Output(str(task.answer))
    yield Paragraph("The reviewer accepted this answer.")
    yield from review(task.checks.conclusion) if task.checks.conclusion else ()


def _not_done(journal: Journal, run: Run, task: Task) -> Iterator[Block]:
    yield Heading(f"{task.id}: {one_line(first_line(task.spec.brief))}", 3)
    progress = f"At {task.phase}, after {count(task.agents.turns, 'turn')}."
    state = "Queued." if task.status == "queued" else progress
    yield Paragraph(view_task(run, task).reason or state)
    yield from last_lines(journal, task.output)
    if task.delivery.branch and not branch_is_current(task):
        yield Paragraph(f"An earlier version is on {task.delivery.branch}.")
    elif branch := task.delivery.branch:
        yield Paragraph(f"Its {'partial ' * branch.endswith(PARTIAL_SUFFIX)}work is on {branch}.")


def _next_steps(run: Run, task: Task) -> Iterator[tuple[str, str]]:
    target, turns = f"{run_argument(run)} {task.id}", task.agents.turns
    if task.files.start and task.files.snapshot != task.files.start.snapshot:
        yield f"nightcrew diff {target}", "read the change"
    if task.status == "done":
        yield f'nightcrew steer {target} "..."', "have it revised"
        if task.delivery.pull_request:
            yield f"nightcrew steer {target} --from-pr", "have its review comments addressed"
        elif not task.delivery.merged:
            repo = run.settings.repo
            merge = (
                f"git -C {shlex.quote(repo)} merge" if repo.startswith("/") else "git pull origin"
            )
            yield f"{merge} {task.delivery.branch}", "merge it"
    if task.answer:
        yield f'nightcrew steer {target} "..."', "ask more, or have it make the change"
    if task.status == "shelved":
        yield f"nightcrew trace {run_argument(run)} --task {task.id}", "see what happened"
        yield f"nightcrew retry {target}", _RETRY
        if turns and task.phase != "delivering":
            fork = f'nightcrew fork {target}@{max(turns - 3, 0)} --message "..."'
            back = "three turns back" if turns > 3 else "the start"
            yield fork, f"try again from {back}, as a new run"
