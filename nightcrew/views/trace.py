"""A run as a tree: tasks, turns, steps and attempts, with time, tokens and cost.

It is made from events alone. No blob is read, so it opens fast and outlasts `prune`.
"""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from nightcrew.core import events as e
from nightcrew.core.checkpoints import turn_of
from nightcrew.core.decisions import find_task
from nightcrew.core.spend import Spend
from nightcrew.core.state import TESTER, Run, Task
from nightcrew.core.text import one_line
from nightcrew.journal.store import Journal
from nightcrew.views.growth import Growth
from nightcrew.views.log import describe_event
from nightcrew.views.nodes import Node, NodeKind
from nightcrew.views.status import view_spend

_DETAIL = 300


def trace(
    journal: Journal, run: Run, task: str | None = None, turns: range | int | None = None
) -> Node:
    """The run's tree. With `task`, that task is its only child.

    `turns` keeps only these turns of each task, or this many of its latest, and what came right
    after each. Totals stay whole.
    """
    wanted = None if task is None else find_task(run, task).id
    tracer = _Tracer(run)
    for record in journal.records(run.id):
        about = getattr(record.event, "task", None)
        if record.seq <= run.seq and (None in (wanted, about) or wanted == about):
            tracer.take(record)
    return tracer.tree(wanted, turns)


@dataclass(slots=True)
class _Draft:
    """A node that later events may still add to."""

    kind: NodeKind
    name: str
    seq: int
    started: float
    facts: dict[str, Any]
    """The node's other fields."""
    status: str = "running"
    ended: float | None = None
    spends: list[Spend] = field(default_factory=list)
    """Added up only if the node is shown."""
    children: list["_Draft"] = field(default_factory=list)

    def end(self, t: float, ok: bool, **facts: object) -> None:
        self.ended, self.status = t, "ok" if ok else "failed"
        self.facts |= facts


def _draft(kind: NodeKind, name: str, record: e.Record, **facts: object) -> _Draft:
    return _Draft(kind, name, record.seq, record.t, facts)


class _TaskTracer:
    def __init__(self, record: e.Record, task: str) -> None:
        self.root = _draft("task", task, record)
        self.latest = record.t
        self.turn: _Draft | None = None
        self.step: _Draft | None = None
        self.key = ""
        self.inherited = 0
        self.growth = Growth()
        self.tries = 0
        """The current turn's attempts to call the model."""
        self.calls: list[str] = []
        """The calls of the last reply that have yet to begin."""

    @property
    def turns(self) -> int:
        return self.turn.facts["turn"] if self.turn else self.inherited

    def take(self, record: e.Record) -> None:
        event, self.latest = record.event, record.t
        if isinstance(event, e.RunForked):
            self.inherited = event.turn
        if isinstance(event, e.StepStarted):
            self._begin(record, event)
        elif isinstance(event, e.StepFact) and self.step:
            self._hear(record, event, self.step)
        elif note := _note(event):
            draft = _draft("note", note[0], record, turn=self.turns)
            draft.end(record.t, ok=True, detail=one_line(note[1], _DETAIL))
            self.root.children.append(draft)

    def _begin(self, record: e.Record, event: e.StepStarted) -> None:
        in_turn = bool(event.model) or event.does == "tool"
        if in_turn and (number := turn_of(event.step)) != self.turns:
            name = f"{event.task}@{number}"
            self.turn, self.tries = _draft("turn", name, record, turn=number, role=event.role), 0
            self.root.children.append(self.turn)
        facts = {"turn": self.turns, "does": event.does, "role": event.role, "model": event.model}
        if event.model and self.turn:
            self.turn.facts["role"] = event.role  # A steer can take an unanswered turn over.
            facts["conversation"] = int(event.step.partition(".")[0])
        if self.step is None or event.step != self.key:
            self.step, self.key = _draft("step", event.does, record, **facts), event.step
            if event.does == "tool" and self.calls:
                self.step.name = self.calls.pop(0)
                self.step.facts["tool"] = self.step.name.partition(" ")[0]
            (self.turn if self.turn and in_turn else self.root).children.append(self.step)
        self.tries += bool(event.model)
        number = self.tries if event.model else len(self.step.children) + 1
        attempt = _draft("attempt", f"attempt {number}", record, **facts)
        attempt.spends.append(event.spend)
        attempt.facts["tool"] = self.step.facts.get("tool")
        self.step.children.append(attempt)
        self.step.facts |= facts | {"outcome": None, "detail": ""}
        self.step.status, self.step.ended = "running", None

    def _hear(self, record: e.Record, event: e.StepFact, step: _Draft) -> None:
        attempt = step.children[-1]
        if isinstance(event, e.ToolSent):
            return
        if isinstance(event, e.ModelSent) and self.turn:
            attempt.facts["checkpoint"] = f"{self.turn.name}.{self.tries}"
            for earlier in self.turn.children:  # A call that overflowed, before this summary.
                if "checkpoint" in earlier.facts:
                    earlier.facts["checkpoint"] = earlier.children[-1].facts.get("checkpoint")
            step.facts["checkpoint"] = self.turn.facts["checkpoint"] = self.turn.name
            return
        attempt.spends.append(event.spend)
        ok, outcome, detail = _result(event)
        for draft in (attempt, step):
            draft.end(record.t, ok, outcome=outcome, detail=detail and one_line(detail, _DETAIL))
        if isinstance(event, e.ModelReplied) and self.turn:
            self.calls = list(event.calls)
            added, jump = self.growth.take(event.step, event.spend.input_tokens)
            self.turn.facts |= {"added": added, "jump": jump}
        if isinstance(event, e.ToolFinished):
            step.facts["tool"] = event.tool
        if not isinstance(event, e.StepFailed | e.ToolAsked):
            self.key = ""


def _result(event: e.StepFact) -> tuple[bool, str | None, str]:
    """Whether it went well, the outcome in a word, and more about it."""
    match event:
        case e.StepFailed():
            return False, event.fault, event.error
        case e.ModelReplied():
            said = {"cut_off": "The reply was cut off.", "refused": "The model refused."}
            return True, event.ending, said.get(event.ending, "" if event.calls else "No call.")
        case e.ToolFinished() if event.invalid:
            return False, "invalid", "The call could not run."
        case e.ToolFinished():
            return True, None, "changed files" if event.snapshot else ""
        case e.Tested() if event.scrutiny and event.scrutiny.tampering:
            return False, "tampered", " ".join(event.scrutiny.tampering)
        case e.Tested():
            result = event.result
            wanted = "failed" if event.task.endswith(TESTER) else "passed"
            return result.outcome == wanted, result.outcome, result.command
        case e.ToolAsked():
            return True, "asked", "It needs a person's approval."
        case e.Connected() | e.Joined():
            return True, None, describe_event(event)
        case e.Outdated():
            return True, "outdated", "The base or the branch had moved."
        case _:
            said_by = (vars(event).get(name) for name in ("url", "branch", "base"))
            return True, None, str(next(filter(None, said_by), ""))


def _note(event: e.Event) -> tuple[str, str] | None:
    match event:
        case e.TaskWarned():
            return "warned", f"{event.detector}: {event.detail}"
        case e.TaskHeld():
            return "held", event.detail
        case e.Steered():
            return "rejected" if event.rejection else "steered", event.message
        case e.Reviewed():
            findings = " ".join(finding.comment for finding in event.verdict.findings)
            return "review accepted" if event.verdict.accept else "review rejected", findings
        case e.TaskShelved() | e.TaskSkipped() | e.TaskDropped():
            return event.kind.removeprefix("task."), event.reason
        case e.RunForked():
            amended = f", with the {event.amended} amended: {event.detail}" if event.amended else ""
            return "forked", f"from {event.origin} {event.task}@{event.turn}{amended}"
        case e.Answered():
            return f"sub-agent {'answered' if event.message else 'stopped'}", event.reason
        case e.TaskRetried():
            return "retried", ""
        case _:
            return None


def _sum(spends: list[Spend]) -> Spend:
    return sum(spends[1:], spends[0]) if spends else Spend()


def _moment(t: float) -> datetime:
    return datetime.fromtimestamp(t, UTC)


class _Tracer:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._tasks: dict[str, _TaskTracer] = {}
        self._others: list[_Draft] = []
        self._open: dict[str, _Draft] = {}
        self._finished = run.updated

    def take(self, record: e.Record) -> None:
        match event := record.event:
            case e.TaskFact() | e.RunForked():
                self._task(record, event.task).take(record)
            case e.RequestOpened():
                self._ask(record, event)
            case e.RequestClosed() if draft := self._open.pop(event.id, None):
                by = f" by {event.by}" if event.by else ""
                said = one_line(f"{event.answer}{by}. {draft.facts['detail']}", _DETAIL)
                draft.end(record.t, ok=True, outcome=event.answer, detail=said)
            case e.EffectStarted():
                name = f"undo {event.effect}" if event.undo else event.effect
                self._open[f"effect {event.effect}"] = draft = _draft("effect", name, record)
                self._others.append(draft)
            case e.EffectEnded() if draft := self._open.get(f"effect {event.effect}"):
                ok, detail = event.outcome == "happened", one_line(event.detail, _DETAIL)
                draft.end(record.t, ok, outcome=event.outcome, detail=detail)
            case e.RunFinished():
                self._finished = record.t
            case _:
                pass

    def _task(self, record: e.Record, task: str) -> _TaskTracer:
        if task not in self._tasks:
            self._tasks[task] = _TaskTracer(record, task)
        return self._tasks[task]

    def _ask(self, record: e.Record, event: e.RequestOpened) -> None:
        name, detail = f"{event.about} request {event.id}", one_line(event.summary, _DETAIL)
        self._open[event.id] = draft = _draft("request", name, record, detail=detail)
        if event.task is None:
            return self._others.append(draft)
        task = self._task(record, event.task)
        draft.facts["turn"] = task.turns
        return task.root.children.append(draft)

    def tree(self, only: str | None, turns: range | int | None) -> Node:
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

    def _task_node(self, task: Task, turns: range | int | None) -> Node:
        run, traced = self._run, self._tasks.get(task.id)
        drafts, begun = (traced.root.children, traced.turns) if traced else ([], 0)
        if turns is not None:
            kept = turns if isinstance(turns, range) else range(begun - turns + 1, begun + 2)
            drafts = [draft for draft in drafts if max(draft.facts["turn"], 1) in kept]
        if traced and traced.turn and traced.turns > task.turns and not task.ended:
            traced.turn.facts["unfinished"] = True
        return Node(
            kind="task",
            name=task.id,
            seq=traced.root.seq if traced else 0,
            status=task.status,
            detail=one_line(task.reason or "", _DETAIL),
            started=_moment(traced.root.started if traced else run.started),
            ended=_moment(traced.latest) if traced and task.ended else None,
            turns=begun,
            spent=view_spend(run, task.spent),
            cache_write_tokens=task.spent.cache_write_tokens,
            children=tuple(self._node(draft)[0] for draft in drafts),
        )

    def _node(self, draft: _Draft) -> tuple[Node, Spend]:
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
