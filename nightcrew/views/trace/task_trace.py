"""One task's part of a trace, built from its events: turns, steps, attempts and notes."""

from dataclasses import dataclass, field
from typing import Any

from nightcrew.core.limits.spend import Spend
from nightcrew.core.state import events as e
from nightcrew.core.state.checkpoints import turn_of
from nightcrew.core.state.task import TESTER
from nightcrew.core.text import one_line
from nightcrew.views.context.growth import Growth
from nightcrew.views.log import describe_event
from nightcrew.views.trace.nodes import NodeKind

LONGEST_DETAIL = 300


@dataclass(slots=True)
class Draft:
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
    children: list["Draft"] = field(default_factory=list)

    def end(self, t: float, ok: bool, **facts: object) -> None:
        self.ended, self.status = t, "ok" if ok else "failed"
        self.facts |= facts


def new_draft(kind: NodeKind, name: str, record: e.Record, **facts: object) -> Draft:
    return Draft(kind, name, record.seq, record.t, facts)


class TaskTracer:
    def __init__(self, record: e.Record, task: str) -> None:
        self.root = new_draft("task", task, record)
        self.latest = record.t
        self.turn: Draft | None = None
        self.step: Draft | None = None
        self.key = ""
        self.inherited = 0
        self.growth = Growth()
        self.model_attempts = 0
        """The current turn's attempts to call the model."""
        self.calls: list[str] = []
        """The calls of the last reply that have yet to begin."""

    @property
    def turns(self) -> int:
        return self.turn.facts["turn"] if self.turn else self.inherited

    def apply(self, record: e.Record) -> None:
        event, self.latest = record.event, record.t
        if isinstance(event, e.RunForked):
            self.inherited = event.turn
        if isinstance(event, e.StepStarted):
            self._start_step(record, event)
        elif isinstance(event, e.StepFact) and self.step:
            self._update_step(record, event, self.step)
        elif isinstance(event, e.Submitted) and self.step and self.step.facts.get("tool"):
            for draft in (self.step, self.step.children[-1]):
                draft.facts["detail"] = event.change.size
        elif note := _note(event):
            draft = new_draft("note", note[0], record, turn=self.turns)
            draft.end(record.t, ok=True, detail=one_line(note[1], LONGEST_DETAIL))
            self.root.children.append(draft)

    def _start_step(self, record: e.Record, event: e.StepStarted) -> None:
        in_turn = bool(event.model) or event.does == "tool"
        if in_turn and (number := turn_of(event.step)) != self.turns:
            name = f"{event.task}@{number}"
            self.turn = new_draft("turn", name, record, turn=number, role=event.role)
            self.model_attempts = 0
            self.root.children.append(self.turn)
        facts = {"turn": self.turns, "does": event.does, "role": event.role, "model": event.model}
        if event.model and self.turn:
            self.turn.facts["role"] = event.role  # A steer can take an unanswered turn over.
            facts["conversation"] = int(event.step.partition(".")[0])
        if self.step is None or event.step != self.key:
            self.step, self.key = new_draft("step", event.does, record, **facts), event.step
            if event.does == "tool" and self.calls:
                self.step.name = self.calls.pop(0)
                self.step.facts["tool"] = self.step.name.partition(" ")[0]
            (self.turn if self.turn and in_turn else self.root).children.append(self.step)
        self.model_attempts += bool(event.model)
        number = self.model_attempts if event.model else len(self.step.children) + 1
        attempt = new_draft("attempt", f"attempt {number}", record, **facts)
        attempt.spends.append(event.spend)
        attempt.facts["tool"] = self.step.facts.get("tool")
        self.step.children.append(attempt)
        self.step.facts |= facts | {"outcome": None, "detail": ""}
        self.step.status, self.step.ended = "running", None

    def _update_step(self, record: e.Record, event: e.StepFact, step: Draft) -> None:
        attempt = step.children[-1]
        if isinstance(event, e.ToolSent):
            return
        if isinstance(event, e.ModelSent) and self.turn:
            attempt.facts["checkpoint"] = f"{self.turn.name}.{self.model_attempts}"
            for earlier in self.turn.children:  # A call that overflowed, before this summary.
                if "checkpoint" in earlier.facts:
                    earlier.facts["checkpoint"] = earlier.children[-1].facts.get("checkpoint")
            step.facts["checkpoint"] = self.turn.facts["checkpoint"] = self.turn.name
            return
        attempt.spends.append(event.spend)
        ok, outcome, detail = _result(event)
        for draft in (attempt, step):
            draft.end(
                record.t, ok, outcome=outcome, detail=detail and one_line(detail, LONGEST_DETAIL)
            )
        if isinstance(event, e.ModelReplied) and self.turn:
            self.calls = list(event.calls)
            added, jump = self.growth.take(event.step, event.spend.input_tokens, event.role)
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
            details = {"cut_off": "The reply was cut off.", "refused": "The model refused."}
            return True, event.ending, details.get(event.ending, "" if event.calls else "No call.")
        case e.ToolFinished() if event.invalid:
            return False, "invalid", "The call could not run."
        case e.ToolFinished(tool="submit"):  # Unless `Submitted` follows.
            return True, None, "turned back"
        case e.ToolFinished():
            return True, None, "changed files" if event.snapshot else ""
        case e.Tested() if (found := event.scrutiny) and found.tampering and not found.reason:
            return False, "tampered", " ".join(found.tampering)
        case e.Tested():
            result = event.result
            wanted = "failed" if event.task.endswith(TESTER) else "passed"
            return result.outcome == wanted, result.outcome, result.command
        case e.ToolAsked():
            return True, "asked", "It needs a person's approval."
        case e.Connected() | e.Joined() | e.PullRequestOpened() | e.Batched():
            return True, None, describe_event(event)
        case e.BatchTested():
            return not event.failure, None, f"The batch {describe_event(event)}"
        case e.Unbatched():
            return not event.refused, "batch given up", event.reason
        case e.Outdated():
            return True, "outdated", "The base or the branch had moved."
        case _:
            names = (vars(event).get(name) for name in ("branch", "base"))
            return True, None, str(next(filter(None, names), ""))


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
