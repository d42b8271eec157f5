"""The five invariants, each checked against a run's evidence.

Nothing here comes from the product, not even its fold, so a bug there cannot hide itself.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from nightcrew.chaos.evidence import Evidence, Json

_ROUNDING = 1e-6
_FINAL = ("workspace.prepared", "model.replied", "tool.finished", "change.tested", "change.merged")
# Each time that the base moves, a task takes these again under the same key.
_OUTCOMES = (*_FINAL, "change.delivered", "change.outdated", "workspace.synced")


def nothing_doubled(seen: Evidence) -> Iterator[str]:
    for task, text in seen.delivered.items():
        if text != seen.wanted[task]:
            yield f"{task}.txt holds {text.split()}, not {seen.wanted[task].split()}"
    for what, names in (("merge", seen.commits), ("effect", seen.effects)):
        for name, times in Counter(names).items():
            if times > 1:
                yield f"{what} {name} happened {times} times"
    settled = set()
    for event in seen.of("model.sent", *_FINAL):
        if (step := (event["task"], event["step"])) in settled:
            yield f"event {event['seq']} repeats step {' '.join(step)}, which had its outcome"
        if event["kind"] != "model.sent":
            settled.add(step)
    if len(seen.calls) > (sent := len(seen.of("model.sent"))):
        yield f"the model got {len(seen.calls)} requests, and the journal knows of {sent}"


def nothing_unapproved(seen: Evidence) -> Iterator[str]:
    in_time = {approval.subject for approval in seen.approvals if not approval.too_late}
    for subject in sorted(seen.happened - in_time):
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


CHECKERS: dict[str, Callable[[Evidence], Iterator[str]]] = {
    "nothing doubled": nothing_doubled,
    "nothing unapproved": nothing_unapproved,
    "no budget passed": no_budget_passed,
    "fold matches workflow": fold_matches_workflow,
    "no orphan": no_orphan,
}


def subject_of(request: Json) -> str | None:
    """What an approval of it allows to happen."""
    if request["about"] == "effect":
        return f"effect {request['effect']['name']}"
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
        "tokens": _spent(events, "input_tokens") + _spent(events, "output_tokens"),
    }
    for task in (spec["id"] for spec in events[0]["pins"]["settings"]["tasks"]):
        own = [event for event in events if event.get("task") == task]
        endings = filter(None, map(_ending, own))
        state[f"{task}'s turns"] = sum(event["kind"] == "tool.finished" for event in own)
        state[f"{task}'s ending"] = next(endings, None)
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
    for d in seen.deliveries:
        if d.next and d.next["key"] != d.key and (d.task, d.key) not in settled:
            yield f"the workflow went past step {d.task} {d.key}, which has no outcome"


def _ending(event: Json) -> str | None:
    if event["kind"] == "change.delivered":
        return None if event.get("onward") else "done"
    return {"change.merged": "done", "task.shelved": "shelved"}.get(event["kind"])


def _spent(events: Sequence[Json], measure: str) -> float:
    total: float = sum(event.get("spend", {}).get(measure, 0) for event in events)
    return total
