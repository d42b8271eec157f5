"""A request's card: what is asked, the evidence, what it has cost, and what each answer does.

The wording for each kind is in `core.approvals.kinds`. The change, effect or tool call that a
request carries is shown here, whatever its kind.
"""

import json
import shlex
from collections.abc import Iterator
from itertools import takewhile

from nightcrew.core.approvals.kinds.protocol import Answer
from nightcrew.core.approvals.kinds.registry import REQUEST_KINDS
from nightcrew.core.approvals.requests import answer_detail
from nightcrew.core.limits.budgets import suggested_top_up, with_more
from nightcrew.core.planning.effects import tally
from nightcrew.core.state.events import Merged, RequestOpened
from nightcrew.core.state.run import Request, Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import clip, one_line
from nightcrew.host.home import Home
from nightcrew.journal.store import Journal
from nightcrew.service.embedded.open_server import owners_line
from nightcrew.views.conflicts.order import Conflicts, conflicts_of
from nightcrew.views.conflicts.wording import task_advice
from nightcrew.views.document import Block, Commands, Heading, Output, Paragraph
from nightcrew.views.links import run_argument
from nightcrew.views.patches import as_diffed
from nightcrew.views.report.bill import invoice
from nightcrew.views.report.evidence import evidence, last_lines, settled_questions
from nightcrew.views.report.following import pull_request
from nightcrew.views.report.revision import previous_request, since_last_look
from nightcrew.views.shelf import amount_options
from nightcrew.workspace.git.changes import readable


def answer_lines(run: Run, request: RequestOpened) -> dict[Answer, tuple[str, str]]:
    """For each answer on offer, its command line and what it does."""
    amounts = amount_options(suggested_top_up(request.shortfalls))
    arguments: dict[Answer, str] = {
        "inbox": f"inbox {request.id}",
        "approve": f"approve {request.id}",
        "answer": f'answer {request.id} "..."',
        "reject": f'reject {request.id} --reason "..."',
        "final": f'reject {request.id} --reason "..." --final',
        "top-up": f"top-up {run_argument(run)} --request {request.id} {amounts}",
        "resume": f"resume {run_argument(run)}",
        "reload": f"resume {run_argument(run)} --reload-config",
    }
    offered = REQUEST_KINDS[request.about].answers(request)
    return {answer: (f"nightcrew {arguments[answer]}", does) for answer, does in offered.items()}


def signal_lines(run: Run, request: RequestOpened) -> Iterator[tuple[str, str]]:
    """The same answers for the `temporal` CLI. The usual one is first."""
    offered = REQUEST_KINDS[request.about].answers(request)
    signals = {"answer": {"text": "..."}, "approve": {}, "reject": {"reason": "..."}}
    for name, more in signals.items():
        if name in offered or (name == "approve" and "answer" not in offered):
            payload = shlex.quote(json.dumps({"request": request.id, **more, "by": "NAME"}))
            adds = with_more(suggested_top_up(request.shortfalls)) * (name == "approve")
            yield (
                f"temporal workflow signal -w {run_argument(run)} --name {name} --input {payload}",
                f"{name} through Temporal{adds}",
            )


def export_line(home: Home) -> Iterator[tuple[str, str]]:
    if line := owners_line(home):
        yield line, "run this first, or the commands below are ignored"


def pause_notice(run: Run) -> Iterator[Block]:
    if run.paused:
        yield Paragraph(f"Run {run.id} is on hold: {run.paused}. No work goes on until you resume.")
        yield Commands([(f"nightcrew resume {run_argument(run)}", "continue")])


def card(journal: Journal, run: Run, request: Request, home: Home) -> list[Block]:
    opened, closed = request.opened, request.closed
    if round := opened.round:
        opened = opened.but(round=round.but(change=as_diffed(journal, run, round.change)))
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
    sections = [_explanation, _change, _effect, _call, _question, _pull]
    if opened.round and opened.task:
        conflicts = Conflicts() if closed else conflicts_of(home, journal, run)
        advice = task_advice(run, conflicts, opened.task)
        if opened.about == "merge" and any(r.merged for r in conflicts.rivals.get(opened.task, [])):
            sections.remove(_explanation)  # Approving merges nothing, and the advice says so.
        page += [Heading("Conflicts"), *map(Paragraph, advice)] if advice else []
        page += since_last_look(home, journal, run, opened)
    for section in sections:
        page += section(journal, run, opened)
    if closed:
        return page
    others = [line for answer, line in answer_lines(run, opened).items() if answer != "inbox"]
    commands = Commands([*others, *export_line(home), *signal_lines(run, opened)])
    page += [Heading("Spent so far"), invoice(run), Heading("Answers"), commands]
    return [*page, *pause_notice(run)]


def _explanation(journal: Journal, run: Run, request: RequestOpened) -> Iterator[Block]:
    if explanation := REQUEST_KINDS[request.about].explain(run, request):
        yield Heading(explanation.title)
        if explanation.command:
            yield Output(explanation.command)
        yield from map(Paragraph, explanation.paragraphs)
        yield from last_lines(journal, explanation.output)


def _change(journal: Journal, run: Run, request: RequestOpened) -> Iterator[Block]:
    if not (round := request.round) or not request.task:
        return
    task = run.tasks[request.task]
    yield from _why(task)
    previous = previous_request(run, request)  # The card has begun with that one.
    until = previous.opened.id if previous else request.id
    for earlier in takewhile(lambda other: other.opened.id != until, run.requests.values()):
        answer = earlier.closed
        if earlier.opened.task == task.id and answer and answer.answer == "rejected":
            by = answer.by or "A person"
            yield Paragraph(f"{by} rejected an earlier request: {clip(answer.reason, 500)}")
    yield from settled_questions(task)
    for item in request.feedback:
        reply = f"\nApproving posts the coder's reply: {item.reply}" if item.reply else ""
        yield Paragraph(f"On the pull request: {item.title}{reply}")
    yield Paragraph(f"The coder: {round.summary.strip()}")
    if round.revision:
        yield Paragraph("The message of its new commit:")
        yield Output(round.revision)
    yield Heading("Evidence")
    yield from evidence(journal, task, round)
    yield Heading("The diff")
    yield Output(readable(journal.blob(round.change.diff)), diff=True)


def _effect(journal: Journal, run: Run, request: RequestOpened) -> Iterator[Block]:
    if not request.effect:
        return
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
    yield Paragraph(f"{call.tool}, with these arguments, which a model wrote:")
    yield Output(journal.text(call.arguments))
    if server:
        yield Paragraph(
            f"The server, which is outside the sandbox: {server.url or server.command}\n"
            f"Its secrets: {', '.join(server.variables) or 'none'}. Nightcrew cannot undo a call."
        )
    yield from _why(task)


def _question(journal: Journal, run: Run, request: RequestOpened) -> Iterator[Block]:
    if request.question and request.task:
        yield from _why(run.tasks[request.task])


def _pull(journal: Journal, run: Run, request: RequestOpened) -> Iterator[Block]:
    if request.about == "rounds" and not run.requests[request.id].closed:
        task = run.tasks[str(request.task)]
        yield Heading("Why")
        yield from pull_request(run, task)
        for remark in task.following.seen.remarks[:20] if task.following.seen else ():
            yield Paragraph(f"New, from {remark.login}: {remark.excerpt}")
        yield from (Paragraph(f"Earlier: {item.title}") for item in task.following.feedback[-20:])


def _why(task: Task) -> list[Block]:
    return [Heading("Why"), Paragraph(f"The brief: {clip(task.spec.brief, 2_000)}")]
