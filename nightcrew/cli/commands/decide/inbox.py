"""List the requests that wait for your answer, or show one in full."""

from typing import Annotated

from typer import Argument

from nightcrew.cli.arguments import Json
from nightcrew.cli.session import Session
from nightcrew.cli.terminal import print_json, say, show
from nightcrew.core.state.events import RequestOpened
from nightcrew.core.state.run import Run
from nightcrew.core.text import one_line
from nightcrew.views.conflicts.order import Conflicts, conflicts_of
from nightcrew.views.conflicts.wording import conflict_summary
from nightcrew.views.document import Block, Heading, Paragraph, Table, as_markdown
from nightcrew.views.report.cards import card, pause_notice
from nightcrew.views.status import view_request


def command(
    request: Annotated[
        str | None, Argument(help="Show this request, its evidence and the possible answers.")
    ] = None,
    as_json: Json = False,
) -> None:
    session = Session()
    journal, home = session.journal, session.home
    if request is not None:
        run = journal.run_of_request(request)
        page = card(journal, run, asked := run.requests[request], home)
        if not as_json:
            return show(page)
        conflicts = Conflicts() if asked.closed else conflicts_of(home, journal, run)
        view = _as_json(run, asked.opened, conflicts)
        answer = asked.closed.answer if asked.closed else None
        return print_json(view | {"answer": answer, "card": as_markdown(page)})
    runs = [journal.run(id) for id in journal.run_ids(0)]
    asking = [(run, conflicts_of(home, journal, run)) for run in runs if run.open_requests]
    if as_json:
        return print_json([_as_json(run, r, c) for run, c in asking for r in run.open_requests])
    on_hold = [block for run in runs for block in pause_notice(run)]
    if not asking:
        say("No request waits for you." if on_hold else "Nothing waits for you.")
        return show(on_hold)
    return show([*_listing(asking), *on_hold])


def _listing(asking: list[tuple[Run, Conflicts]]) -> list[Block]:
    rows, notes = [], list[Block]()
    for run, conflicts in asking:
        for asked in sorted(run.open_requests, key=conflicts.rank_of):
            guess = asked.question.guess if asked.question else ""
            remark = f"its guess: {one_line(guess)}" if guess else conflicts.label_of(asked)
            summary = f"{asked.summary} ({remark})" if remark else asked.summary
            rows.append([asked.id, run.id, asked.task or "", asked.about, summary])
        if lines := conflict_summary(run, conflicts):
            notes += [Heading(f"Conflicts in {run.id}"), *map(Paragraph, lines)]
    return [Table(["Request", "Run", "Task", "Kind", ""], rows), *notes]


def _as_json(run: Run, request: RequestOpened, conflicts: Conflicts) -> dict[str, object]:
    rivals = conflicts.rivals.get(request.task or "", []) if request.round else []
    return view_request(run, request).model_dump(mode="json") | {
        "conflicts": [rival._asdict() for rival in rivals],
        "later": conflicts.rank_of(request) > 0,
    }
