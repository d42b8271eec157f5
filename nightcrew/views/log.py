"""A run's events, as JSON lines or as lines for people."""

import json
from datetime import UTC, datetime

from nightcrew.core.limits.spend import format_cost
from nightcrew.core.state import events as e
from nightcrew.core.text import count, first_line, listed, one_line
from nightcrew.views.report.following import describe_pull


def as_json(record: e.Record) -> str:
    event = record.event
    t = datetime.fromtimestamp(record.t, UTC).isoformat(timespec="microseconds")
    head = {"v": event.v, "t": t, "kind": event.kind, "run": record.run, "seq": record.seq}
    return json.dumps(head | event.model_dump(mode="json"))


def as_line(record: e.Record) -> str | None:
    """None for the bookkeeping that only the JSON shows."""
    event = record.event
    if isinstance(event, e.StepStarted | e.ModelSent | e.Briefed | e.Inherited | e.Amendment):
        return None
    when = datetime.fromtimestamp(record.t).strftime("%m-%d %H:%M:%S")
    task = event.task if isinstance(event, e.TaskFact) else None
    about = ": ".join(filter(None, (task, one_line(describe_event(event), 400))))
    return f"{when}  {event.kind:<18} {about}".rstrip()


def describe_event(event: e.Event) -> str:
    match event:
        case e.RunStarted():
            return f"{event.pins.settings.repo} at {event.pins.commit[:10]}"
        case e.RunReconfigured():
            return "; ".join(event.changes) or "nothing changed"
        case e.RunScheduled():
            return event.schedule
        case e.RunForked():
            amended = f"; {event.amended}: {event.detail}" if event.amended else ""
            return f"from {event.origin} {event.task}@{event.turn}{amended}"
        case e.CommandRecorded():
            return f"{event.name} by {event.by or 'someone unnamed'} ({event.via})"
        case e.RequestOpened():
            return f"{event.id} {event.summary}"
        case e.RequestClosed():
            return f"{event.id} {event.answer} {event.reason}"
        case e.ToppedUp():
            return f"{event.account} {event.amount.given}"
        case e.ModelReplied():
            spend = event.spend
            usd = "" if spend.unpriced else f", {format_cost(spend.usd, spend.equivalent_usd)}"
            calls = "; ".join(event.calls) or "no call"
            return f"{event.role}: {calls} ({count(spend.tokens, 'token')}{usd})"
        case e.ToolFinished():
            how = (
                ", could not run" if event.invalid else ", changed files" if event.snapshot else ""
            )
            how = f", stopped at the limit on {event.stopped}" if event.stopped else how
            return f"{event.tool} ({event.spend.time:.1f}s{how})"
        case e.StepFailed():
            return f"{event.fault}: {event.error}"
        case e.Submitted():
            return first_line(event.summary)
        case e.Tested():
            return f"{event.result.outcome}: {event.result.command} {event.result.ending}"
        case e.Reviewed():
            findings = " ".join(finding.comment for finding in event.verdict.findings)
            return f"{'accepted' if event.verdict.accept else 'rejected'}. {findings}"
        case e.EffectEnded():
            return f"{event.effect}: {event.outcome.replace('_', ' ')}. {event.detail}"
        case e.TaskAdded():
            return f"{event.spec.id}: {event.spec.brief}"
        case e.Rebased():
            return (
                f"onto {event.start.commit[:10]}; conflicts: {', '.join(event.conflicts) or 'none'}"
            )
        case e.Batched():
            return f"onto {event.batch.base[:10]}: {', '.join(event.batch.tasks)}"
        case e.BatchTested():
            commands = "; ".join(result.command for result in event.results)
            return f"failed: {event.failure}" if event.failure else f"passed: {commands}"
        case e.BatchSent():
            return f"{event.place.commit[:10]}, with {listed(event.place.others)}"
        case e.PullRequestOpened():
            return event.pull_request.url
        case e.PullSeen():
            return describe_pull(event.pull)
        case e.FeedbackTaken():
            return "; ".join(item.title for item in event.feedback)
        case e.ReplyDrafted():
            return f"thread {event.thread}: {event.text}"
        case e.ReplyPosted():
            return f"thread {event.thread}"
        case e.RoundsGranted():
            return count(event.rounds, "more round")
        case e.QuestionAsked():
            return event.question.text
        case e.QuestionAnswered() | e.Concluded():
            return event.text
        case e.Delegated():
            return event.question
        case e.ToolAsked():
            return f"{event.call.tool} on {event.call.server}"
        case e.Connected():
            return " ".join(kit.trouble or f"{name}." for name, kit in event.toolkits.items())
        case e.Joined():
            return f"{listed(event.work.files)}; conflicts: {listed(event.conflicts) or 'none'}"
        case e.Steered():
            return event.message
        case _:
            fields = ("reason", "detail", "flag", "request", "branch", "effect", "commit", "error")
            return next((str(vars(event)[name]) for name in fields if vars(event).get(name)), "")
