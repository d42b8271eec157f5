"""A request as a person sees it: what is asked, what it has cost, and what each answer does."""

import json
import shlex
from collections.abc import Iterator
from itertools import takewhile

from nightcrew.core.approvals.requests import answer_detail
from nightcrew.core.limits.budgets import suggested_top_up, with_more
from nightcrew.core.names import branch_name
from nightcrew.core.planning.effects import effect_key, tally
from nightcrew.core.state.events import Merged, RequestOpened
from nightcrew.core.state.evidence import Change
from nightcrew.core.state.run import Request, Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import clip, one_line
from nightcrew.journal.store import Journal
from nightcrew.views.document import Block, Commands, Heading, Output, Paragraph
from nightcrew.views.report.bill import invoice
from nightcrew.views.report.evidence import evidence, last_lines
from nightcrew.workspace.git.changes import readable


def run_argument(run: Run) -> str:
    return shlex.quote(run.id)


def answers(run: Run, request: RequestOpened) -> Commands:
    id = run_argument(run)
    approve = f"nightcrew approve {request.id}"
    reject = f'nightcrew reject {request.id} --reason "..."'
    decline = (reject, "keep the work on a partial branch, and shelve")
    reload = f"nightcrew resume {id} --reload-config"
    match request.about:
        case "budget":
            more, whose = suggested_top_up(request.shortfalls), request.shortfalls[0].scope
            flags = " ".join(f"--{m.replace('_', '-')} {n:.15g}" for m, n in more.given.items())
            top_up = f"nightcrew top-up {id} --request {request.id} {flags}"
            return Commands(
                [
                    (approve, f"go on{with_more(more)}"),
                    (top_up, f"add this or any other amount to the {whose}'s budget, and go on"),
                    (reload, "go on with a cheaper model, or a new budget"),
                    decline,
                ]
            )
        case "provider":
            return Commands(
                [
                    (f"nightcrew resume {id}", "once the cause is mended"),
                    (reload, "go on with other settings, such as another model"),
                    decline,
                ]
            )
        case "merge" | "pull-request" | "paths" | "tests":
            return Commands(
                [
                    (f"nightcrew inbox {request.id}", "read the diff and the evidence"),
                    (approve, "go ahead"),
                    (reject, "the coder gets your reason and tries again"),
                    (f"{reject} --final", "shelve it; the work is kept"),
                ]
            )
        case "tool":
            return Commands(
                [
                    (f"nightcrew inbox {request.id}", "read the arguments"),
                    (approve, "make the call, once"),
                    (reject, "the agent gets your reason and goes on without it"),
                    (f"{reject} --final", "shelve the task; the work is kept"),
                ]
            )
        case "effect":
            declined = "skip it and those after it; undoing earlier ones is then offered"
            return Commands([(approve, "run it, once"), (reject, declined)])
        case "undo":
            return Commands([(approve, "undo it"), (reject, "keep it and those before it")])
        case "in-doubt":
            return Commands(
                [
                    (approve, "it happened"),
                    (reject, "it did not happen: run it again"),
                    (f"{reject} --final", "it did not happen: leave it"),
                ]
            )


def signal_line(run: Run, request: RequestOpened) -> tuple[str, str]:
    payload = shlex.quote(json.dumps({"request": request.id, "by": "NAME"}))
    signal = f"temporal workflow signal -w {run_argument(run)} --name approve --input {payload}"
    return signal, f"approve through Temporal{with_more(suggested_top_up(request.shortfalls))}"


def card(journal: Journal, run: Run, request: Request) -> list[Block]:
    opened, closed = request.opened, request.closed
    page: list[Block] = [
        Heading(f"Request {opened.id}: {opened.about}, in run {run.id}", 1),
        Paragraph(opened.summary),
        *(Paragraph(f"Flagged: {flag}") for flag in opened.flags),
    ]
    if closed:
        how = f"{closed.answer} by {closed.by}" if closed.by else closed.answer
        detail = answer_detail(request)
        page.append(Paragraph(f"It was {how}" + (f": {detail}" if detail else ".")))
    elif waiting := [task.id for task in run.tasks.values() if task.request == opened.id]:
        page.append(Paragraph(f"Waiting: {', '.join(waiting)}. Waiting costs nothing."))
    if run.pruned:
        return [*page, Paragraph("Its diff and its output were pruned.")]
    page += [*_change(journal, run, opened), *_effect(journal, run, opened)]
    page += _call(journal, run, opened)
    if closed:
        return page
    others = [line for line in answers(run, opened).lines if " inbox " not in line[0]]
    commands = Commands([*others, signal_line(run, opened)])
    return [*page, Heading("Spent so far"), invoice(run), Heading("Answers"), commands]


def _change(journal: Journal, run: Run, request: RequestOpened) -> Iterator[Block]:
    if not (round := request.round) or not request.task:
        return
    task, change = run.tasks[request.task], round.change
    yield Heading("What approving does")
    yield Paragraph(_consequence(run, task, request, change))
    yield Heading("Why")
    yield Paragraph(f"The brief: {clip(task.spec.brief, 2_000)}")
    for earlier in takewhile(lambda other: other.opened != request, run.requests.values()):
        answer = earlier.closed
        if earlier.opened.task == task.id and answer and answer.answer == "rejected":
            by = answer.by or "A person"
            yield Paragraph(f"{by} rejected an earlier request: {clip(answer.reason, 500)}")
    yield Paragraph(f"The coder: {round.summary.strip()}")
    yield Heading("Evidence")
    yield from evidence(journal, task, round)
    yield Heading("The diff")
    yield Output(readable(journal.blob(change.diff)), diff=True)


def _consequence(run: Run, task: Task, request: RequestOpened, change: Change) -> str:
    repo, base, branch = run.settings.repo, run.pins.base, branch_name(run.id, task.id)
    size = change.size
    match request.about:
        case "merge":
            return (
                f"One commit ({size}) goes onto {base} in {repo}, by fast-forward. If {base} has "
                f"moved from {str(request.commit)[:10]}, the change is rebased and tested again, "
                "and you are asked anew unless it is the same change. The same change calls no "
                "model, and so costs nothing more."
            )
        case "pull-request":
            shown = (
                f"its pull request {task.delivery.pull_request.url}"
                if task.delivery.pull_request
                else None
            )
            return (
                f"The change ({size}) is pushed to {branch} on {run.settings.forge.label}, where "
                f"CI may run it. It appears in {shown or 'a new draft pull request'}, and is not "
                "merged."
            )
        case "tests":
            return (
                f"You accept what this change ({size}) does to the existing tests. It then goes on "
                "like any other, so a merge or a pull request is still asked for."
            )
        case _:
            return f"The change ({size}) is written to {branch} in {repo}. It is not merged."


def _effect(journal: Journal, run: Run, request: RequestOpened) -> Iterator[Block]:
    if not (spec := request.effect):
        return
    state = next((effect for effect in run.effects if effect.spec == spec), None)
    undo = request.about == "undo" or bool(request.about == "in-doubt" and state and state.undoing)
    yield Heading("The command in doubt" if request.about == "in-doubt" else "What approving runs")
    yield Output(str(spec.undo) if undo else spec.run)
    yield Paragraph(
        f"It runs with no sandbox, in a fresh checkout of {run.pins.base} at "
        f"{str(request.commit)[:10]}. Its secrets: {', '.join(spec.secrets) or 'none'}.\n"
        f"After any doubt: {spec.query or 'you are asked whether it happened'}\n"
        f"To undo it: {spec.undo or 'there is no command for that'}"
    )
    if request.about == "in-doubt" and state:
        yield Paragraph(f"NIGHTCREW_EFFECT_KEY was {effect_key(run, state)}.")
        yield from last_lines(journal, state.output)
    events = (record.event for record in journal.records(run.id))
    before = takewhile(lambda event: event != request, events)
    merged = dict.fromkeys(event.task for event in before if isinstance(event, Merged))
    yield Heading("Why")
    yield Paragraph(
        f"The settings list it under [[effects]], and there are {tally(run)}. "
        f"Tested, reviewed, approved and merged: {one_line(', '.join(merged), 1_000)}."
    )


def _call(journal: Journal, run: Run, request: RequestOpened) -> Iterator[Block]:
    if not (call := request.call) or not request.task:
        return
    server, task = run.settings.mcp.get(call.server), run.tasks[request.task]
    yield Heading("The call in doubt" if request.about == "in-doubt" else "What approving calls")
    yield Paragraph(f"{call.tool}, with these arguments, which a model wrote:")
    yield Output(journal.text(call.arguments))
    if server:
        yield Paragraph(
            f"The server, which is outside the sandbox: {server.url or server.command}\n"
            f"Its secrets: {', '.join(server.variables) or 'none'}. Nightcrew cannot undo a call."
        )
    yield Heading("Why")
    yield Paragraph(f"The brief: {clip(task.spec.brief, 2_000)}")
