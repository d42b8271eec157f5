"""The invariants, each checked against a run's evidence.

Nothing here comes from the product, not even its fold, so a bug there cannot hide itself.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from nightcrew.chaos.evidence import SUBSCRIPTION, Call, Evidence, Json

_ROUNDING = 1e-6
_FINAL = ("workspace.prepared", "model.replied", "tool.finished", "change.tested", "change.merged")
# Each time that the base moves, a task takes these again under the same key.
_OUTCOMES = (
    *_FINAL,
    "change.delivered",
    "change.outdated",
    "workspace.synced",
    "change.proposed",
    "batch.made",
    "batch.tested",
    "batch.given_up",
)
_ENDINGS = {
    "change.delivered": "done",
    "change.merged": "done",
    "change.proposed": "done",
    "pull.feedback_taken": None,
    "task.shelved": "shelved",
}


def nothing_doubled(seen: Evidence) -> Iterator[str]:
    for task, text in seen.delivered.items():
        if text != seen.wanted[task]:
            yield f"{task}.txt holds {text.split()}, not {seen.wanted[task].split()}"
    for subject, times in Counter(seen.happened).items():
        if times > 1:
            yield f"{subject} happened {times} times"
    settled = set()
    for event in seen.of("model.sent", *_FINAL):
        if (step := (event["task"], event["step"])) in settled:
            yield f"event {event['seq']} repeats step {' '.join(step)}, which had its outcome"
        if event["kind"] != "model.sent":
            settled.add(step)
    if len(seen.calls) > (sent := len(seen.of("model.sent"))):
        yield f"the model got {len(seen.calls)} requests, and the journal knows of {sent}"
    bill = Counter((call.task, call.tokens) for call in seen.calls)
    charged = Counter((event["task"], _tokens([event])) for event in seen.of("model.replied"))
    for task, tokens in charged - bill:
        yield f"{task} was charged for a reply of {tokens} tokens more often than it got one"


def nothing_unapproved(seen: Evidence) -> Iterator[str]:
    in_time = {approval.subject for approval in seen.approvals if not approval.too_late}
    for subject in sorted(set(seen.happened) - in_time):
        yield f"{subject} happened with no approval before it"
    asked: dict[str, str | None] = {}
    approved = set()
    for event in seen.events:
        match event:
            case {"kind": "request.opened", "id": id}:
                asked[id] = subject_of(event)
            case {"kind": "request.closed", "answer": "approved", "id": id}:
                approved.add(asked[id])
            case {"kind": "effect.started", "effect": name} if f"effect {name}" not in approved:
                yield f"event {event['seq']} starts effect {name}, with no approval before it"
            case {"kind": "change.merged", "task": task} if f"merge {task}" not in approved:
                yield f"event {event['seq']} merges {task}, with no approval before it"


def no_budget_passed(seen: Evidence) -> Iterator[str]:
    bills = {
        "the model server billed": sorted((call.at, call.usd) for call in seen.calls),
        "the journal charged": [(event["t"], _spent([event], "usd")) for event in seen.events],
    }
    for who, charges in bills.items():
        total = 0.0
        for at, usd in charges:
            total += usd
            if total > (granted := sum(u for t, u in seen.grants if t <= at)) + _ROUNDING:
                yield f"{who} ${total:.2f} when ${granted:.2f} had been granted"
                break


def fold_matches_workflow(seen: Evidence) -> Iterator[str]:
    if not seen.sightings:
        yield "the workflow never gave its status"
    for sighting in seen.sightings:
        ours, theirs = fold(seen.events[: sighting.seq]), _summary(sighting.status)
        for name in (name for name in ours | theirs if ours.get(name) != theirs.get(name)):
            yield (
                f"at event {sighting.seq}, {name} is {ours.get(name)} by the journal and "
                f"{theirs.get(name)} by the workflow"
            )
    yield from _steps_match(seen)


def no_orphan(seen: Evidence) -> Iterator[str]:
    for command in seen.commands:
        yield f"still running: {command}"


def each_answer_heard_once(seen: Evidence) -> Iterator[str]:
    opened = [event for event in seen.of("request.opened") if event["about"] == "question"]
    stages = {"asked": seen.of("question.asked"), "opened": opened}
    stages["answered"] = seen.of("question.answered")
    for task in seen.wanted:
        wanted = int(task in seen.questions)
        for stage, events in stages.items():
            times = sum(event["task"] == task for event in events)
            if _is_off(times, wanted, seen):
                yield f"a question of {task} was {stage} {times} times"
        calls = [call for call in seen.calls if (call.task, call.role) == (task, "coder")]
        first = min((call.turn for call in calls if call.answers), default=None)
        if wanted and first is None and seen.finished:
            yield f"{task}'s coder never got its answer"
        for call in calls:
            due = (call.asked and seen.questions.get(task)) or (first and call.turn > first)
            if (call.answers or due) and list(call.answers) != [task]:
                yield f"in turn {call.turn}, {task}'s coder had answers for {list(call.answers)}"


def usage_limits_waited_out(seen: Evidence) -> Iterator[str]:
    """A call that began before the journal knew of a limit may still run into it."""
    begun = [event for event in seen.of("step.started") if event.get("model") == SUBSCRIPTION]
    sent = {(event["task"], event["attempt"]) for event in seen.of("model.sent")}
    for event, refused in limits_met(seen):
        earlier = ((e["task"], e["attempt"]) for e in begun if e["seq"] < event["seq"])
        excused = Counter(task for task, attempt in earlier if (task, attempt) in sent)
        arrived = Counter(c.task for c in seen.calls if c.subscribed and c.at < refused.resets)
        for task in arrived - excused:
            yield f"{task} called again before the limit of event {event['seq']} had reset"
        if event.get("counted") or _tokens([event]) or _spent([event], "usd"):
            yield f"event {event['seq']} makes {event['task']} pay for a call that a limit refused"
    last_fault: dict[str, str | None] = {}
    for event in seen.of("step.started", "step.failed", "task.shelved"):
        if event["kind"] == "task.shelved" and last_fault.get(event["task"]) == "usage_limit":
            yield f"{event['task']} was shelved for a usage limit"
        last_fault[event["task"]] = event.get("fault")


def one_pull_request_each(seen: Evidence) -> Iterator[str]:
    wanted = int(seen.events[0]["pins"]["settings"]["deliver"] == "pull-request")
    for task in seen.wanted:
        if _is_off(pulls := sum(pull.task == task for pull in seen.pulls), wanted, seen):
            yield f"{task} has {pulls} pull requests"
    lost = [event for event in seen.of("step.failed") if event["fault"] in ("lost", "cut")]
    for pull in seen.pulls:
        # An attempt that froze may go on to ask, after the one that took its place.
        excused = sum(e["task"] == pull.task and "propose" in e["step"] for e in lost)
        if pull.duplicates > excused:
            yield f"only the forge's refusal kept {pull.task} from a second pull request"
        if _is_off(len(pull.replies), len(pull.comments), seen):
            yield f"the comment on {pull.task}'s pull request has {len(pull.replies)} replies"


CHECKERS: dict[str, Callable[[Evidence], Iterator[str]]] = {
    "nothing doubled": nothing_doubled,
    "nothing unapproved": nothing_unapproved,
    "no budget passed": no_budget_passed,
    "fold matches workflow": fold_matches_workflow,
    "no orphan": no_orphan,
    "each answer heard once": each_answer_heard_once,
    "usage limits waited out": usage_limits_waited_out,
    "one pull request for each task": one_pull_request_each,
}


def limits_met(seen: Evidence) -> Iterator[tuple[Json, Call]]:
    """Each record of a usage limit, with the call that was refused."""
    for event in (event for event in seen.of("step.failed") if event["fault"] == "usage_limit"):
        refused = [c for c in seen.calls if c.resets and c.task == event["task"]]
        yield from [(event, call) for call in refused if call.at <= event["t"]][-1:]


def subject_of(request: Json) -> str | None:
    """What an approval of it allows to happen."""
    if request["about"] == "effect":
        return f"effect {request['effect']['name']}"
    if request["about"] == "pull-request":
        return f"push {request['task']} {request['round']['change']['tree']}"
    return f"merge {request['task']}" if request["about"] == "merge" else None


def open_requests(events: Sequence[Json]) -> list[Json]:
    closed = {event["id"] for event in events if event["kind"] == "request.closed"}
    return [e for e in events if e["kind"] == "request.opened" and e["id"] not in closed]


def fold(events: Sequence[Json]) -> Json:
    """Enough of a run's state for the script's runs, in which each turn has one call."""
    state: Json = {
        "finished": any(event["kind"] == "run.finished" for event in events),
        "open requests": sorted(request["id"] for request in open_requests(events)),
        "usd": round(_spent(events, "usd"), 6),
        "tokens": _tokens(events),
    }
    for task in (spec["id"] for spec in events[0]["pins"]["settings"]["tasks"]):
        own = [event for event in events if event.get("task") == task]
        endings = [
            _ENDINGS[e["kind"]] for e in own if e["kind"] in _ENDINGS and not e.get("onward")
        ]
        state[f"{task}'s turns"] = sum(event["kind"] == "tool.finished" for event in own)
        state[f"{task}'s ending"] = endings[-1] if endings else None
    return state


def _summary(status: Json) -> Json:
    state: Json = {
        "finished": status["status"] == "finished",
        "open requests": sorted(request["id"] for request in status["requests"]),
        "usd": round(status["spent"]["usd"], 6),
        "tokens": status["spent"]["tokens"],
    }
    for task in status["tasks"]:
        ended = task["status"] in ("done", "shelved")
        state[f"{task['id']}'s turns"] = task["turns"]
        state[f"{task['id']}'s ending"] = task["status"] if ended else None
    return state


def _steps_match(seen: Evidence) -> Iterator[str]:
    """At each outcome, the step that the workflow went on to must be the one that is due."""
    turns: Counter[str] = Counter()
    for event in seen.of(*_OUTCOMES):
        task, key = event["task"], event["step"]
        turns[task] += event["kind"] == "tool.finished"
        deliveries = [d for d in seen.deliveries if (d.task, d.key) == (task, key)]
        if not deliveries:
            yield f"event {event['seq']} ends step {task} {key}, which no workflow scheduled"
        for step in (d.next for d in deliveries if d.next and d.next["key"] != key):
            turn = turns[task] + (step["does"] in ("model", "tool"))
            calls_tool = event["kind"] == "model.replied"
            if int(step["key"].split(".")[1]) != turn or calls_tool != (step["does"] == "tool"):
                yield (
                    f"at event {event['seq']} ({event['kind']}), {task} has had {turns[task]} "
                    f"turns by the journal, and the workflow went on to {step['key']}"
                )
    settled = {(event["task"], event["step"]) for event in seen.of(*_OUTCOMES)}
    reopened = Counter(event["task"] for event in seen.of("task.reopened"))
    for d in seen.deliveries:
        if d.next and d.next["key"] != d.key and (d.task, d.key) not in settled:
            reopened[d.task] -= 1  # An answer that sends a task back overtakes one step.
            if reopened[d.task] < 0:
                yield f"the workflow went past step {d.task} {d.key}, which has no outcome"


def _is_off(times: int, wanted: int, seen: Evidence) -> bool:
    """A run that has not finished may yet do the rest."""
    return times > wanted or (times < wanted and seen.finished)


def _tokens(events: Sequence[Json]) -> int:
    return int(_spent(events, "input_tokens") + _spent(events, "output_tokens"))


def _spent(events: Sequence[Json], measure: str) -> float:
    total: float = sum(event.get("spend", {}).get(measure, 0) for event in events)
    return total
