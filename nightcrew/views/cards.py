"""A request as a person sees it: what is asked, what it has cost, and what each answer does."""

import shlex

from nightcrew.core.budgets import suggested_top_up
from nightcrew.core.events import RequestOpened
from nightcrew.core.spend import format_amount
from nightcrew.core.state import Request, Run
from nightcrew.views.bill import invoice
from nightcrew.views.page import Block, Commands, Heading, Paragraph


def run_argument(run: Run) -> str:
    return shlex.quote(run.id)


def answers(run: Run, request: RequestOpened) -> Commands:
    id = run_argument(run)
    decline = (
        f'nightcrew reject {request.id} --reason "..."',
        "keep the work on a partial branch, and shelve",
    )
    reload = f"nightcrew resume {id} --reload-config"
    match request.about:
        case "budget":
            more = suggested_top_up(request.shortfalls).given
            flags = " ".join(f"--{m.replace('_', '-')} {amount:.15g}" for m, amount in more.items())
            adds = " and ".join(format_amount(measure, amount) for measure, amount in more.items())
            return Commands(
                [
                    (f"nightcrew top-up {id} {flags}", "go on, with this much more or any other"),
                    (f"nightcrew approve {request.id}", f"go on, with {adds} more"),
                    (reload, "go on with a cheaper model, or a new budget"),
                    decline,
                ]
            )
        case "provider":
            return Commands(
                [
                    (f"nightcrew resume {id}", "once the key or the credit is mended"),
                    (reload, "go on with another model"),
                    decline,
                ]
            )


def card(run: Run, request: Request) -> list[Block]:
    opened, closed = request.opened, request.closed
    page: list[Block] = [
        Heading(f"Request {opened.id}: {opened.about}, in run {run.id}", 1),
        Paragraph(opened.summary),
    ]
    if closed:
        how = f"{closed.answer} by {closed.by}" if closed.by else closed.answer
        return [*page, Paragraph(f"It was {how}. {closed.reason}")]
    waiting = [task.id for task in run.tasks.values() if task.request == opened.id]
    return [
        *page,
        Paragraph(f"Waiting: {', '.join(waiting)}. Nothing is lost, and waiting costs nothing."),
        Heading("Spent so far"),
        invoice(run),
        Heading("Answers"),
        answers(run, opened),
    ]
