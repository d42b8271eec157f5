"""What the rest of a run waits for, when `Run` must continue as new beside a slow command."""

import asyncio
import json
import time
from dataclasses import dataclass, field
from datetime import datetime
from itertools import pairwise
from statistics import median

from temporalio.client import WorkflowHistory

from benchmarks.bench import Bench, Figure, Findings
from benchmarks.installation import Installation, open_installation
from benchmarks.model import Json, Script, Stalled
from benchmarks.workload import Workload
from nightcrew.service.client import connect_embedded

_RUN, _COMMAND_SECONDS, _HISTORY_EVENTS, _TARGET = "run", 70, 80, 2


@dataclass(frozen=True)
class _Slow(Workload):
    def command(self, turn: int) -> str:
        return f"sleep {_COMMAND_SECONDS}; {super().command(turn)}"


@dataclass
class _Crew(Script):
    """Each task has a script of its own."""

    tasks: dict[str, Script] = field(default_factory=dict)

    def answer(self, body: bytes) -> Json:
        own = (script for id, script in self.tasks.items() if _brief(id).encode() in body)
        return next(own).answer(body)


def continue_as_new(bench: Bench) -> Findings:
    with open_installation(bench) as installation:
        approved_at = _work(bench, installation)
        lines = installation.nightcrew("log", _RUN, "--json").splitlines()
        histories = asyncio.run(_histories(installation))
    events = [json.loads(line) for line in lines]

    def times(kind: str, **fields: str) -> list[float]:
        found = (e for e in events if e["kind"] == kind and fields.items() <= e.items())
        return [datetime.fromisoformat(event["t"]).timestamp() for event in found]

    began, *again = times("step.started", task="slow", does="tool", step="1.1.tool1")
    ended = times("tool.finished", task="slow")[0]
    merged = times("change.merged", task="gated")
    if again or ended - began < _COMMAND_SECONDS or times("step.failed") or not merged:
        raise Stalled("a step was cut off, or the approved change was not merged")
    outgrown = [h for h in histories[1:] if began < _when_too_long(h) < ended]
    if not (outgrown and began < approved_at < ended):
        raise Stalled("`Run` had no need to continue as new, or no approval, during the command")

    turns = [t for t in times("step.started", task="busy", does="model") if began < t < ended]
    gaps = [later - earlier for earlier, later in pairwise([began, *turns, ended])]
    pause = max(gaps)
    approval = min(t for t in times("step.started", task="gated") if t > approved_at) - approved_at
    done = sum(h.events[-1].event_time.ToMilliseconds() / 1000 < ended for h in outgrown)
    figure = Figure(
        measure=f"The longest pause, continuing as new beside a {_COMMAND_SECONDS} s command",
        measured=f"**{max(pause, approval):.1f} s**: {pause:.1f} between turns "
        f"(median {median(gaps):.2f}), and {approval:.1f} for an approval, "
        f"over {done} new histories",
        target=f"at most {_TARGET} s",
        met=max(pause, approval) <= _TARGET,
    )
    return Findings(figures=[figure])


def _brief(task: str) -> str:
    return f"Do the {task} job."


def _work(bench: Bench, installation: Installation) -> float:
    """Returns when the approval was sent, which is halfway through the command."""
    slow, busy, gated = map(bench.model.script, (_Slow(1), Workload(10**6), Workload(1)))
    crew = _Crew(**vars(bench.model.script(Workload(0))))
    crew.tasks, bench.model.scripts[-1] = {"slow": slow, "busy": busy, "gated": gated}, crew
    settings = installation.settings(crew, concurrency=3, history_events=_HISTORY_EVENTS)
    tasks = [{"id": id, "brief": _brief(id)} for id in crew.tasks]
    installation.submit(_RUN, settings | {"tasks": tasks, "deliver": "merge"})

    halfway = slow.reach(0, installation.alive) + _COMMAND_SECONDS / 2
    time.sleep(max(halfway - time.monotonic(), 0))
    if not (requests := json.loads(installation.nightcrew("inbox", "--json"))):
        raise Stalled("no change was waiting for approval")
    approved_at = asyncio.run(_approve(installation, requests[0]["id"]))
    slow.reach(1, installation.alive)
    busy.workload = Workload(0)
    busy.wait(lambda: busy.reviews > 0, installation.alive)
    return approved_at


async def _approve(installation: Installation, request: str) -> float:
    client = await connect_embedded(installation.service.address)
    now = time.time()
    await client.get_workflow_handle(_RUN).signal("approve", {"request": request, "by": "bench"})
    return now


async def _histories(installation: Installation) -> list[WorkflowHistory]:
    """The latest first. Each of the others has continued as new."""
    client, run_id = await connect_embedded(installation.service.address), None
    found = []
    while run_id != "":
        found.append(await client.get_workflow_handle(_RUN, run_id=run_id).fetch_history())
        started = found[-1].events[0].workflow_execution_started_event_attributes
        run_id = started.continued_execution_run_id
    return found


def _when_too_long(history: WorkflowHistory) -> float:
    over = history.events[_HISTORY_EVENTS - 1 :]
    return over[0].event_time.ToMilliseconds() / 1000 if over else 0
