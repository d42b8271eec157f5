"""A run as a tree: tasks, turns, steps and attempts, with time, tokens and cost.

It is built from events, so it is fast and still works after `prune`. The only blob that it reads is
the diff of a submission that may hold a rename.
"""

from dataclasses import replace
from datetime import UTC, datetime
from typing import NamedTuple

from nightcrew.core.approvals.decisions import find_task
from nightcrew.core.limits.spend import Spend
from nightcrew.core.state import events as e
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import one_line
from nightcrew.journal.store import Journal
from nightcrew.views.patches import as_diffed
from nightcrew.views.status import view_spend
from nightcrew.views.trace.nodes import Node
from nightcrew.views.trace.task_trace import LONGEST_DETAIL, Draft, TaskTracer, new_draft

_MOST_FOLLOWED = 200


class Following(NamedTuple):
    """Each task's `latest` turns as of event `seq`, and then those that have come since."""

    latest: int
    seq: int


Turns = range | int | Following | None


def trace(journal: Journal, run: Run, task: str | None = None, turns: Turns = None) -> Node:
    """The run's tree. With `task`, that task is its only child.

    `turns` keeps only these turns of each task, or this many of its latest, and what came right
    after each. Totals stay whole.
    """
    wanted = None if task is None else find_task(run, task).id
    tracer = _Tracer(run)
    for record in journal.records(run.id):
        about = getattr(record.event, "task", None)
        if record.seq <= run.seq and (None in (wanted, about) or wanted == about):
            tracer.apply(_with_true_size(journal, run, record))
    return tracer.tree(wanted, turns)


def _with_true_size(journal: Journal, run: Run, record: e.Record) -> e.Record:
    if not isinstance(event := record.event, e.Submitted):
        return record
    return replace(record, event=event.but(change=as_diffed(journal, run, event.change)))


def _sum(spends: list[Spend]) -> Spend:
    return sum(spends[1:], spends[0]) if spends else Spend()


def _moment(t: float) -> datetime:
    return datetime.fromtimestamp(t, UTC)


class _Tracer:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._tasks: dict[str, TaskTracer] = {}
        self._others: list[Draft] = []
        self._open: dict[str, Draft] = {}
        self._finished = run.updated

    def apply(self, record: e.Record) -> None:
        match event := record.event:
            case e.TaskFact() | e.RunForked():
                self._task(record, event.task).apply(record)
            case e.RequestOpened():
                self._open_request(record, event)
            case e.RequestClosed() if draft := self._open.pop(event.id, None):
                by = f" by {event.by}" if event.by else ""
                detail = one_line(f"{event.answer}{by}. {draft.facts['detail']}", LONGEST_DETAIL)
                draft.end(record.t, ok=True, outcome=event.answer, detail=detail)
            case e.EffectStarted():
                name = f"undo {event.effect}" if event.undo else event.effect
                self._open[f"effect {event.effect}"] = draft = new_draft("effect", name, record)
                self._others.append(draft)
            case e.EffectEnded() if draft := self._open.get(f"effect {event.effect}"):
                ok, detail = event.outcome == "happened", one_line(event.detail, LONGEST_DETAIL)
                draft.end(record.t, ok, outcome=event.outcome, detail=detail)
            case e.RunFinished():
                self._finished = record.t
            case _:
                pass

    def _task(self, record: e.Record, task: str) -> TaskTracer:
        if task not in self._tasks:
            self._tasks[task] = TaskTracer(record, task)
        return self._tasks[task]

    def _open_request(self, record: e.Record, event: e.RequestOpened) -> None:
        name, detail = f"{event.about} request {event.id}", one_line(event.summary, LONGEST_DETAIL)
        self._open[event.id] = draft = new_draft("request", name, record, detail=detail)
        if event.task is None:
            return self._others.append(draft)
        task = self._task(record, event.task)
        draft.facts["turn"] = task.turns
        return task.root.children.append(draft)

    def tree(self, only: str | None, turns: Turns) -> Node:
        run = self._run
        tasks = [
            self._task_node(task, turns) for task in run.tasks.values() if only in (None, task.id)
        ]
        others = [] if only else [self._node(draft)[0] for draft in self._others]
        return Node(
            kind="run",
            name=run.id,
            seq=1,
            status=run.status,
            detail=run.paused or "",
            started=_moment(run.started),
            ended=_moment(self._finished) if run.finished else None,
            spent=view_spend(run, run.spent),
            cache_write_tokens=run.spent.cache_write_tokens,
            children=(*tasks, *others),
        )

    def _task_node(self, task: Task, turns: Turns) -> Node:
        run, traced = self._run, self._tasks.get(task.id)
        drafts, begun = (traced.root.children, traced.turns) if traced else ([], 0)
        if isinstance(turns, Following):
            then = max((d.facts["turn"] for d in drafts if d.seq <= turns.seq), default=0)
            turns = range(then - turns.latest + 1, then + _MOST_FOLLOWED)
        if turns is not None:
            kept = turns if isinstance(turns, range) else range(begun - turns + 1, begun + 2)
            drafts = [draft for draft in drafts if max(draft.facts["turn"], 1) in kept]
        if traced and traced.turn and traced.turns > task.agents.turns and not task.ended:
            traced.turn.facts["unfinished"] = True
        return Node(
            kind="task",
            name=task.id,
            seq=traced.root.seq if traced else 0,
            status=task.status,
            detail=one_line(task.reason or "", LONGEST_DETAIL),
            started=_moment(traced.root.started if traced else run.started),
            ended=_moment(traced.latest) if traced and task.ended else None,
            turns=begun,
            spent=view_spend(run, task.spent),
            cache_write_tokens=task.spent.cache_write_tokens,
            children=tuple(self._node(draft)[0] for draft in drafts),
        )

    def _node(self, draft: Draft) -> tuple[Node, Spend]:
        parts = draft.children
        if draft.kind == "turn" and not draft.facts.pop("unfinished", False):
            draft.ended = parts[-1].ended
            draft.status = "ok" if parts[-1].facts.get("outcome") == "invalid" else parts[-1].status
        if draft.kind == "step" and len(parts) == 1:
            draft.spends, parts = parts[0].spends, []
        built = [self._node(part) for part in parts]
        spend = _sum([*draft.spends, *(spend for _, spend in built)])
        return Node(
            kind=draft.kind,
            name=draft.name,
            seq=draft.seq,
            status=draft.status,
            started=_moment(draft.started),
            ended=None if draft.ended is None else _moment(draft.ended),
            spent=view_spend(self._run, spend),
            cache_write_tokens=spend.cache_write_tokens,
            children=tuple(node for node, _ in built),
            **draft.facts,
        ), spend
