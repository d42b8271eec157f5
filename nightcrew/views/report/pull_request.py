"""A pull request's title and description."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate

from nightcrew.core.forge_escaping import defused
from nightcrew.core.review.caveats import caveats_of
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import clip, count, one_line
from nightcrew.journal.store import Journal
from nightcrew.views.document import Block, Commands, Heading, Output, Paragraph, as_markdown
from nightcrew.views.links import run_argument
from nightcrew.views.report.bill import cost
from nightcrew.views.report.evidence import evidence
from nightcrew.views.status import view_spend

_ROOM = 50_000  # GitHub allows 65,536 characters, and people may add their own.


def title(task: Task) -> str:
    return defused(one_line(task.checks.rounds[-1].subject, 120))


def description(
    journal: Journal, run: Run, task: Task, below: Sequence[Task], redact: Callable[[str], str]
) -> str:
    """`below` are the unmerged tasks that it builds on. Only our own links are live."""
    blocks = [defused(redact(as_markdown([block]))) for block in _page(journal, run, task)]
    fit = sum(size <= _ROOM for size in accumulate(map(len, blocks)))
    rest = ["The rest does not fit here. `nightcrew report` has it.\n"] if blocks[fit:] else []
    return "\n".join([*_links(run, task, below), *blocks[:fit], *rest])


def _links(run: Run, task: Task, below: Sequence[Task]) -> Iterator[str]:
    forge = run.settings.forge
    if issue := task.spec.issue:
        pages = ("issues", "-/issues", "-/work_items")
        here = tuple(f"/{forge.repository}/{page}/{issue.number}".lower() for page in pages)
        yield f"Closes {f'#{issue.number}' if issue.url.lower().endswith(here) else issue.url}\n"
    sign = "!" if forge.kind == "gitlab" else "#"
    if pulls := [f"{sign}{pull.number}" for low in below if (pull := low.delivery.pull_request)]:
        whose = "their" if len(pulls) > 1 else "its"
        targets_the_base = len(pulls) > 1 or forge.fork
        shown = f" Until then, {whose} changes show here too." if targets_the_base else ""
        yield f"It builds on {', '.join(pulls)}, to be merged first.{shown}\n"


def _page(journal: Journal, run: Run, task: Task) -> Iterator[Block]:
    round, spent = task.checks.rounds[-1], view_spend(run, run.spent_on(task))
    yield Paragraph(clip(round.summary.strip(), 8_000))
    if flags := caveats_of(task):
        yield Heading("Look at this first")
        yield from (Paragraph(clip(flag, 1_000)) for flag in flags)
    yield Heading("Evidence")
    yield from evidence(journal, task, round)
    if not task.spec.issue:
        yield Heading("The brief")
        yield Output(clip(task.spec.brief.strip(), 4_000))
    yield Heading("How it was made")
    coder, reviewer = (run.pins.models[role][0].label for role in ("coder", "reviewer"))
    yield Paragraph(
        f"Written by {coder} and reviewed by {reviewer}, as task {task.id} of the nightcrew run "
        f"{one_line(run.id)}. It took {count(len(task.checks.rounds), 'submission')}, "
        f"{count(spent.turns, 'turn')} and {count(spent.tokens, 'token')}. "
        f"Cost: {cost(spent)}."
    )
    if run.settings.follow and run.settings.follow.reviews:
        yield Paragraph("It answers comments from people with write access.")
        return
    steer = f"nightcrew steer {run_argument(run)} {task.id} --from-pr"
    yield Commands([(steer, "have the coder address the comments here")])
