"""A run's state: the JSON of `status`, of the `status` query, and of the workflow's result."""

from datetime import UTC, datetime

from nightcrew.core.limits.spend import Spend
from nightcrew.core.review.caveats import caveats_of
from nightcrew.core.state.events import RequestKind, RequestOpened
from nightcrew.core.state.pins import prompt_version
from nightcrew.core.state.run import Effect, Run, RunStatus
from nightcrew.core.state.task import Phase, Task, TaskStatus
from nightcrew.core.text import clip, listed, one_line
from nightcrew.core.values import TolerantValue
from nightcrew.host.home import Home
from nightcrew.host.retry_causes import retry_cause_of
from nightcrew.views.report.following import FollowView, view_following
from nightcrew.views.shelf import next_step

_TEXT_LIMIT = 400_000
"""Characters for all reasons, all flags and all answers each, so a run fits a Temporal payload."""
_EFFECT_STATUS = {
    "asked": "waiting",
    "approved": "running",
    "running": "running",
    "in_doubt": "in-doubt",
}


class SpendView(TolerantValue):
    tokens: int
    usd: float | None
    equivalent_usd: float = 0
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    turns: int
    tool_calls: int
    seconds: float


class TaskView(TolerantValue):
    id: str
    status: TaskStatus
    phase: Phase | None
    reason: str | None
    branch: str | None
    commit: str | None
    merged: bool
    pull_request: str | None
    after: tuple[str, ...]
    flags: tuple[str, ...]
    turns: int
    spent: SpendView
    tester: TaskStatus | None = None
    answer: str | None = None
    next: str | None = None
    """The command that takes it off the shelf."""
    follow: FollowView | None = None


class RequestView(TolerantValue):
    id: str
    run: str
    task: str | None
    kind: RequestKind
    summary: str


class EffectView(TolerantValue):
    name: str
    status: str
    detail: str


class IgnoredView(TolerantValue):
    signal: str
    by: str | None
    reason: str


class RunView(TolerantValue):
    id: str
    status: RunStatus
    reason: str | None
    resumes_at: datetime | None = None
    """When the usage limit that holds up its tasks resets."""
    repo: str
    base: str
    commit: str
    model: str
    prompts: str = ""
    started: datetime
    forked_from: str | None
    schedule: str | None = None
    pruned: bool
    spent: SpendView
    tasks: tuple[TaskView, ...]
    effects: tuple[EffectView, ...]
    effects_confirmed: int
    requests: tuple[RequestView, ...]
    ignored: tuple[IgnoredView, ...]


def view_spend(run: Run, spend: Spend) -> SpendView:
    priced = any(model.priced or model.subscription for model in run.pins.all_models)
    return spend_as_shown(spend, known=priced and not spend.unpriced)


def spend_as_shown(spend: Spend, known: bool) -> SpendView:
    return SpendView(
        tokens=spend.tokens,
        usd=round(spend.usd, 9) if known else None,
        equivalent_usd=round(spend.equivalent_usd, 9),
        input_tokens=spend.input_tokens,
        cached_tokens=spend.cache_read_tokens,
        output_tokens=spend.output_tokens,
        turns=spend.turns,
        tool_calls=spend.tool_calls,
        seconds=round(spend.time, 1),
    )


def shown_status(run: Run, task: Task) -> TaskStatus:
    return "waiting" if task.status == "working" and run.awaited(task) else task.status


def worded_status(run: Run, task: Task) -> str:
    """The status for people to read. In JSON, a stopped run's task is still `working`."""
    status = shown_status(run, task)
    return "halted" if status == "working" and run.stopped else status


def view_task(run: Run, task: Task) -> TaskView:
    reason = run.requests[task.request].opened.summary if task.request else task.reason
    if task.held and run.paused:  # The pause is now what holds it up.
        reason = None
    if awaited := run.awaited(task):
        reason = f"It waits for {listed([other.id for other in awaited])}."
    room, flags = _TEXT_LIMIT // len(run.tasks), caveats_of(task)
    answers = sum(bool(other.answer) for other in run.tasks.values()) if task.answer else 1
    return TaskView(
        id=task.id,
        status=shown_status(run, task),
        phase=None if task.status == "queued" or task.succeeded else task.phase,
        reason=reason and clip(reason, room),
        branch=task.delivery.branch,
        commit=task.delivery.commit,
        merged=task.delivery.merged is not None,
        pull_request=task.delivery.pull_request.url if task.delivery.pull_request else None,
        follow=view_following(run, task),
        after=task.spec.after,
        flags=tuple(one_line(flag, max(room // len(flags), 20)) for flag in flags),
        turns=task.agents.turns,
        spent=view_spend(run, task.spent if task.writes_tests else run.spent_on(task)),
        tester=tester.status if (tester := run.tester_of(task)) else None,
        next=step.command if (step := next_step(run, task)) else None,
        answer=task.answer and clip(task.answer, _TEXT_LIMIT // answers),
    )


def view_request(run: Run, asked: RequestOpened) -> RequestView:
    return RequestView(
        id=asked.id, run=run.id, task=asked.task, kind=asked.about, summary=asked.summary
    )


def view_requests(run: Run) -> tuple[RequestView, ...]:
    return tuple(view_request(run, request) for request in run.open_requests)


def view_effects(run: Run) -> tuple[EffectView, ...]:
    def view(effect: Effect) -> EffectView:
        result = "confirmed" if effect.stands else effect.result
        underway = effect.result == "pending" or effect.stage == "in_doubt"
        status = _EFFECT_STATUS.get(effect.stage, result) if underway else result
        return EffectView(name=effect.spec.name, status=status, detail=effect.detail)

    return tuple(map(view, run.effects or [Effect(spec=spec) for spec in run.settings.effects]))


def view_run(run: Run, home: Home) -> RunView:
    limited = run.limited_task
    retry_cause = retry_cause_of(home, run.id) if run.status == "running" else None
    return RunView(
        id=run.id,
        status=run.status,
        reason=retry_cause or run.usage_limit or run.paused,
        resumes_at=datetime.fromtimestamp(int(limited.held_until), UTC) if limited else None,
        repo=run.settings.repo,
        base=run.pins.base,
        commit=run.pins.commit,
        model=run.pins.models["coder"][0].label,
        prompts=prompt_version(run.pins.prompts),
        started=datetime.fromtimestamp(int(run.started), UTC),
        forked_from=run.fork.origin if run.fork else None,
        schedule=run.schedule,
        pruned=bool(run.pruned),
        spent=view_spend(run, run.spent),
        tasks=tuple(view_task(run, task) for task in run.backlog),
        effects=view_effects(run),
        effects_confirmed=sum(effect.stands for effect in run.effects),
        requests=view_requests(run),
        ignored=tuple(IgnoredView(signal=c.name, by=c.by, reason=c.reason) for c in run.ignored),
    )


def exit_code(run: Run) -> int:
    if run.status not in ("finished", "following"):
        return 3
    effects_done = sum(effect.stands for effect in run.effects) == len(run.settings.effects)
    return 0 if effects_done and all(task.succeeded for task in run.backlog) else 1
