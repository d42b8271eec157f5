"""The morning page: what is done, what is not and why, what it cost, and what to do next."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from nightcrew.core.limits.spend import format_usd
from nightcrew.core.names import PARTIAL_SUFFIX
from nightcrew.core.planning.effects import tally as effects_tally
from nightcrew.core.review.caveats import caveats_of
from nightcrew.core.review.submissions import branch_is_current
from nightcrew.core.state import events as e
from nightcrew.core.state.pins import prompt_version
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import TESTER, Task
from nightcrew.core.test_integrity.layout import runs_no_tests
from nightcrew.core.text import count, first_line, listed, one_line
from nightcrew.journal.store import Journal
from nightcrew.views.document import Block, Commands, Heading, Paragraph, Table
from nightcrew.views.metrics.alerts import alerts_of
from nightcrew.views.report.bill import cost, invoice
from nightcrew.views.report.cards import answer_lines, run_argument
from nightcrew.views.report.evidence import base_state, last_lines, new_tests, review, tester
from nightcrew.views.status import view_effects, view_spend, view_task, worded_status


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
    pins, remarks = run.pins, _remarks(run, journal.records(run.id))
    models = dict.fromkeys(pins.models[role][0].label for role in ("coder", "reviewer"))
    page: list[Block] = [
        Heading(headline(run), 1),
        Paragraph(
            f"{run.settings.repo}, from {pins.base} at {pins.commit[:10]}.\n"
            f"Model: {', reviewed by '.join(models)}. Prompts: {prompt_version(pins.prompts)}."
            + ("" if run.settings.sandbox.isolated else "\nIt ran with no sandbox.")
        ),
        *_standing(run),
        *_decisions(run),
    ]
    sections = {
        "Done": ["done"],
        "On the shelf": ["shelved"],
        "Skipped": ["skipped"],
        "Unfinished": ["working", "waiting", "queued"],
    }
    for title, statuses in sections.items():
        tasks = [task for task in run.backlog if task.status in statuses]
        page += [Heading(title)] if tasks else []
        for task, *others in _grouped(tasks):
            if others:
                page += _never_began(journal, run, [task, *others])
                continue
            page += _done(run, task) if task.status == "done" else _not_done(journal, run, task)
            page += [
                *base_state(task),
                *(Paragraph(f"Flagged: {flag}") for flag in caveats_of(task)),
            ]
            page += map(Paragraph, remarks[task.id])
            page += (Paragraph(f"Its tester: {said}") for said in remarks.get(task.id + TESTER, []))
            page += [Commands(commands)] if (commands := _next_steps(run, task)) else []
    page += [*_effects(journal, run), *map(Paragraph, remarks[""])]
    page += [Heading("The bill"), invoice(run)]
    if run.total.unpriced and run.total.usd:
        page.append(Paragraph(f"The calls of known price cost {format_usd(run.total.usd)}."))
    return page + [Paragraph(f"Flagged: {alert.summary}") for alert in alerts_of(journal, run)]


def _grouped(tasks: list[Task]) -> Iterable[list[Task]]:
    """Those that one cause kept from starting share an entry."""
    groups = defaultdict(list)
    for task in tasks:
        unbegun = task.status == "shelved" and not task.files.start
        groups[unbegun, task.reason if unbegun else task.id].append(task)
    return groups.values()


def _never_began(journal: Journal, run: Run, tasks: list[Task]) -> Iterator[Block]:
    yield Heading(
        f"{count(len(tasks), 'task')} could not start: {listed([t.id for t in tasks], 20)}", 3
    )
    yield Paragraph(str(tasks[0].reason))
    yield from last_lines(journal, tasks[0].output)
    if not run.pruned:
        retry = f"nightcrew retry {run_argument(run)}"
        first = (f"{retry} {tasks[0].id}", "carry on; add --reload-config after mending a setting")
        yield Commands([first, *((f"{retry} {task.id}", "likewise") for task in tasks[1:])])


def _standing(run: Run) -> Iterator[Block]:
    if fork := run.fork:
        yield Paragraph(f"Forked from {fork.origin} at {fork.task}@{fork.turn}.")
        yield Commands([(f"nightcrew futures {run_argument(run)}", "see the two side by side")])
    if run.pruned:
        yield Paragraph("Its conversations, output and files were pruned.")


def resting(run: Run) -> Iterator[Block]:
    if run.paused:
        yield Paragraph(f"The run rests: {run.paused}.")
        yield Commands([(f"nightcrew resume {run_argument(run)}", "carry on")])


def _decisions(run: Run) -> Iterator[Block]:
    if run.paused or run.open_requests:
        yield Heading("Needs you")
    yield from resting(run)
    for request in run.open_requests:
        yield Paragraph(f"{request.about.capitalize()} request {request.id}: {request.summary}")
        yield Commands([*answer_lines(run, request).values()])


def _effects(journal: Journal, run: Run) -> Iterator[Block]:
    if not (views := view_effects(run)):
        return
    yield Heading("Effects")
    yield Table(["Effect", "Status", ""], [[v.name, v.status, v.detail] for v in views])
    if not run.effects:
        yield Paragraph("They are offered once every task is merged, or dropped: nightcrew drop.")
    for effect in run.effects:
        if effect.result in ("failed", "declined"):
            yield from last_lines(journal, effect.output)
            retry = f"nightcrew retry {run_argument(run)} {shlex.quote(effect.spec.name)}"
            yield Commands([(retry, "be asked again")])


def _done(run: Run, task: Task) -> Iterator[Block]:
    last = task.checks.rounds[-1]
    where = (
        f"Merged into {run.pins.base} as {task.delivery.merged[:10]}"
        if task.delivery.merged
        else f"On {task.delivery.branch}"
    )
    yield Heading(f"{task.id}: {one_line(last.subject)}", 3)
    passed = "It passed the tests and the review"
    if last.tests and runs_no_tests(last.tests.command):
        passed = "No tests were run, since the settings have none. It passed the review"
    submissions = count(len(task.checks.rounds), "submission")
    yield Paragraph(f"{where}: {last.change.size}. {passed} after {submissions}.")
    if (
        run.was_added(task)
        and task.files.start
        and not task.delivery.merged
        and not task.spec.after
    ):
        yield Paragraph(f"It was added later, and stands on {task.files.start.commit[:10]}.")
    if task.delivery.pull_request:
        yield Paragraph(f"Its pull request: {task.delivery.pull_request.url}")
    if task.spec.after and not task.delivery.merged:
        yield Paragraph(f"Its branch also holds the work of {', '.join(task.spec.after)}.")
    yield from new_tests(last)
    yield from tester(task)
    yield from review(last)


def _not_done(journal: Journal, run: Run, task: Task) -> Iterator[Block]:
    yield Heading(f"{task.id}: {one_line(first_line(task.spec.brief))}", 3)
    state = (
        "Queued."
        if task.status == "queued"
        else f"At {task.phase}, after {count(task.agents.turns, 'turn')}."
    )
    yield Paragraph(view_task(run, task).reason or state)
    yield from last_lines(journal, task.output)
    if task.delivery.branch and not branch_is_current(task):
        yield Paragraph(f"An earlier version is on {task.delivery.branch}.")
    elif branch := task.delivery.branch:
        yield Paragraph(f"Its {'partial ' * branch.endswith(PARTIAL_SUFFIX)}work is on {branch}.")


def _next_steps(run: Run, task: Task) -> list[tuple[str, str]]:
    both, commands = f"{run_argument(run)} {task.id}", []
    if run.pruned:
        return []
    if task.files.start and task.files.snapshot != task.files.start.snapshot:
        commands.append((f"nightcrew diff {both}", "read the change"))
    if task.status == "done":
        commands.append((f'nightcrew steer {both} "..."', "have it revised"))
    if task.status == "done" and task.delivery.pull_request:
        commands.append((f"nightcrew steer {both} --from-pr", "have its review comments met"))
    elif task.status == "done" and not task.delivery.merged:
        local = run.settings.repo.startswith("/")
        take = f"git -C {shlex.quote(run.settings.repo)} merge" if local else "git pull origin"
        commands.append((f"{take} {task.delivery.branch}", "take it"))
    if task.status == "shelved":
        commands.append(
            (f"nightcrew trace {run_argument(run)} --task {task.id}", "see what happened")
        )
        commands.append(
            (f"nightcrew retry {both}", "carry on; add --reload-config after mending a setting")
        )
    if task.status == "shelved" and task.agents.turns and task.phase != "delivering":
        fork = f'nightcrew fork {both}@{max(task.agents.turns - 3, 0)} --message "..."'
        back = "three turns back" if task.agents.turns > 3 else "the start"
        commands.append((fork, f"try again from {back}, as a new run"))
    return commands


def _remarks(run: Run, records: Iterable[e.Record]) -> dict[str, list[str]]:
    """For each task, what went other than smoothly."""
    remarks: dict[str, Counter[str]] = defaultdict(Counter)
    for record in records:
        match event := record.event:
            case e.StepFailed(fault="lost"):
                remarks[event.task]["Took a step again after its worker died"] += 1
            case e.StepFailed(fault="outage" | "rate_limit" | "error"):
                remarks[event.task][f"An attempt failed ({event.fault.replace('_', ' ')})"] += 1
            case e.StepStarted(fallback=True):
                remarks[event.task][
                    f"The {event.role} called the fallback model {event.model}"
                ] += 1
            case e.TaskHeld(cause="breaker"):
                remarks[event.task]["Waited out an outage while the circuit breaker was open"] += 1
            case e.TaskWarned():
                remarks[event.task][
                    f"The {event.role} was warned of a stall ({event.detector})"
                ] += 1
            case e.Answered() if not event.message:
                remarks[event.task]["A sub-agent stalled, and gave no answer"] += 1
            case e.ToolSent():
                remarks[event.task]["Made an approved call to an MCP server"] += 1
            case e.LeftBehind():
                remarks[event.task][
                    "Caught up with the changed work of a task that it follows"
                ] += 1
            case e.Tested() if event.scrutiny and event.scrutiny.tampering:
                remarks[event.task]["A submission got round existing tests"] += 1
            case e.Rebased() if event.conflicts:
                remarks[event.task]["A conflict with newer commits went back to the coder"] += 1
            case e.Rebased():
                remarks[event.task]["Took in newer commits"] += 1
            case e.Merged() if _revised_since(run.tasks[event.task], event):
                remarks[event.task][
                    f"An earlier version was merged into {run.pins.base} as {event.commit[:10]}"
                ] += 1
            case e.Notified() if event.error:
                remarks[""][f"Not notified: {event.error.rstrip('.')}"] += 1
            case e.Compacted():
                remarks[event.task][f"The {event.role}'s conversation was compacted"] += 1
            case e.Tested() if event.result.outcome == "timed_out":
                remarks[event.task]["The tests timed out"] += 1
            case _:
                pass
    lines = {
        task: [" ".join(f"{what}{f', {n:,} times' if n > 1 else ''}." for what, n in seen.items())]
        for task, seen in remarks.items()
    }
    return defaultdict(list, lines)


def _revised_since(task: Task, merge: e.Merged) -> bool:
    return task.status != "done" or task.delivery.merged != merge.commit
