"""The two futures of a checkpoint, side by side: the original's and its fork's."""

from nightcrew.core.durations import format_duration
from nightcrew.core.errors import BadInput, Problem
from nightcrew.core.limits.spend import Spend
from nightcrew.core.review.submissions import branch_is_current
from nightcrew.core.state import events as e
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import TaskStatus
from nightcrew.core.text import one_line
from nightcrew.core.values import Role, Value
from nightcrew.host.home import Home
from nightcrew.journal.store import Journal
from nightcrew.views.document import Block, Heading, Output, Paragraph, Table
from nightcrew.views.report.bill import cost
from nightcrew.views.status import SpendView, view_spend, view_task
from nightcrew.views.task_files import task_diff
from nightcrew.workspace.git.changes import readable

_TURNS_AT_EACH_END = 20


class TurnLine(Value):
    turn: int
    role: Role
    did: str


class Future(Value):
    """`turns`, `spent` and `lines` count from the checkpoint. `diff` is the task's whole change."""

    run: str
    status: TaskStatus
    reason: str | None
    branch: str | None
    """The one that holds `diff`."""
    turns: int
    spent: SpendView
    lines: tuple[TurnLine, ...]
    """The first and the last turns, if there are many."""
    diff: str | None
    no_diff: str | None
    """Why `diff` is None."""


class Futures(Value):
    task: str
    turn: int
    amended: e.Amended | None
    detail: str
    original: Future
    fork: Future


def futures(home: Home, journal: Journal, run: Run) -> Futures:
    if not (fork := run.fork):
        forks = ", ".join(journal.forks_of(run.id)[-10:])
        raise BadInput(f"Run {run.id} is not a fork." + (f" Its forks: {forks}." if forks else ""))
    return Futures(
        task=fork.task,
        turn=fork.turn,
        amended=fork.amended,
        detail=fork.detail,
        original=_future(home, journal, journal.run(fork.origin), fork, fork.before),
        fork=_future(home, journal, run, fork, Spend()),
    )


def _future(home: Home, journal: Journal, run: Run, fork: e.RunForked, before: Spend) -> Future:
    task, diff, no_diff = run.tasks[fork.task], None, None
    try:
        run.check_unpruned("compared in full")
        diff = readable(task_diff(home, journal, run, task))
    except Problem as problem:
        no_diff = str(problem)
    since = {name: amount - vars(before)[name] for name, amount in task.spent}
    return Future(
        run=run.id,
        status=task.status,
        reason=view_task(run, task).reason,
        branch=task.delivery.branch if branch_is_current(task) else None,
        turns=task.agents.turns - fork.turn,
        spent=view_spend(run, task.spent.but(**since | {"unpriced": task.spent.unpriced})),
        lines=_lines(journal, run, fork),
        diff=diff,
        no_diff=no_diff,
    )


def _lines(journal: Journal, run: Run, fork: e.RunForked) -> tuple[TurnLine, ...]:
    lines = []
    turn = run.fork.turn if run.fork else 0
    for record in journal.records(run.id):
        event = record.event
        if not isinstance(event, e.ModelReplied | e.Compacted) or event.task != fork.task:
            continue
        if (turn := turn + 1) > fork.turn:
            calls = event.calls if isinstance(event, e.ModelReplied) else ["(a summary)"]
            did = "; ".join(calls) or "(no call)"
            lines.append(TurnLine(turn=turn, role=event.role or "coder", did=did))
    del lines[_TURNS_AT_EACH_END:-_TURNS_AT_EACH_END]
    return tuple(lines)


def side_by_side(view: Futures) -> list[Block]:
    amended = f"Amended {view.amended}: {view.detail}" if view.amended else "Nothing was amended."
    names = ["", "Outcome", "Turns", "Tool calls", "Tokens", "Cost", "Time"]
    both = (view.original, view.fork)
    header, *rows = map(list, zip(names, *map(_column, both), strict=True))
    page: list[Block] = [
        Heading(f"Two futures of {view.task}@{view.turn}", 1),
        Paragraph(amended),
        Heading("Since the checkpoint"),
        Table(header, rows),
        Heading("Turn by turn"),
        Table(["Turn", *header[1:]], _turn_rows(view)),
    ]
    for future in both:
        page.append(Heading(f"The change in {future.run}"))
        page += [Paragraph(future.reason)] if future.reason else []
        page += [Paragraph(f"It is on {future.branch}.")] if future.branch else []
        if future is view.fork and future.diff and future.diff == view.original.diff:
            page.append(Paragraph("The same change."))
        elif future.diff:
            page.append(Output(future.diff, diff=True))
        else:
            page.append(Paragraph(future.no_diff or "No file is changed."))
    return page


def _column(future: Future) -> list[str]:
    spent = future.spent
    counts = (f"{n:,}" for n in (future.turns, spent.tool_calls, spent.tokens))
    return [future.run, future.status, *counts, cost(spent), format_duration(spent.seconds)]


def _turn_rows(view: Futures) -> list[list[str]]:
    sides = (view.original, view.fork)
    lines = [{line.turn: line for line in side.lines} for side in sides]

    def cell(turn: int, side: Future, line: TurnLine | None) -> str:
        if line is None:
            return "…" if turn <= view.turn + side.turns else ""
        return one_line(line.did if line.role == "coder" else f"{line.role}: {line.did}", 60)

    return [
        [str(n), *(cell(n, side, of.get(n)) for side, of in zip(sides, lines, strict=True))]
        for n in sorted(lines[0] | lines[1])
    ]
