"""State is a fold: `apply` turns a run's events, one at a time, into what is true now.

Activities and views both use it, so they cannot disagree. It decides nothing: whether a task
is shelved, warned or retried is chosen elsewhere and arrives here as an event.
"""

from nightcrew.core.durations import next_occurrence
from nightcrew.core.errors import UnreadableJournal
from nightcrew.core.fold import agents, attempts, delivery, lifecycle
from nightcrew.core.fold.effects import apply_to_effects, named
from nightcrew.core.fold.fork import apply_to_fork
from nightcrew.core.fold.task import apply_to_task
from nightcrew.core.settings import TaskSettings
from nightcrew.core.state import events as e
from nightcrew.core.state.agents import Note
from nightcrew.core.state.pins import Pins
from nightcrew.core.state.run import Notice, Request, Run
from nightcrew.core.state.task import TESTER, Checks, Files, Task

_IGNORED_KEPT = 10
_RESETS_KEPT = 50
_SAME_RESET = 600
"""Seconds. A limit that lasts a little longer than was said is not announced again."""


def apply(run: Run | None, record: e.Record) -> Run:
    event = record.event
    if run is None:
        if not isinstance(event, e.RunStarted):
            raise UnreadableJournal(f"The journal of run {record.run} has lost its first event.")
        run = Run(id=record.run, seq=0, started=record.t, updated=0, pins=event.pins, tasks={})
    if record.seq != run.seq + 1:
        raise UnreadableJournal(f"The journal of run {run.id} has lost event {run.seq + 1}.")
    run, notice = run.but(seq=record.seq, updated=record.t), _notice_of(run, event)
    if isinstance(event, e.TaskRetried | e.TaskReopened | e.TaskAdded | e.FeedbackTaken):
        run = run.but(fresh_start=run.seq)
    if isinstance(event, e.TaskEvent):
        run = _apply_task_event(run, event, record.t)
    elif isinstance(event, e.ForkEvent):
        run = apply_to_fork(run, event)
    else:
        run = apply_to_effects(_apply_run_event(run, event, record.t), event, record.t)
    if run.settings.notify and notice:
        run = run.but(notices=(*run.notices, notice))
    return run


def _notice_of(run: Run, event: e.Event) -> Notice | None:
    match event:
        case e.TaskHeld(until=float(until)) if _is_new_limit(run, until):
            return Notice(about="usage_limit", subject=event.detail)
        case e.RequestOpened():
            return Notice(about="request", subject=event.id)
        case e.TaskShelved() if not event.task.endswith(TESTER):
            return Notice(about="shelf", subject=event.task)
        case e.RunFollowing() | e.RunFinished():
            return Notice(about="end")
        case _:
            return None


def _is_new_limit(run: Run, resets: float) -> bool:
    return all(abs(resets - known) > _SAME_RESET for known in run.announced_resets)


def _unfinished(run: Run, t: float) -> Run:
    return run.but(finished=False, curfew=_next_curfew(run.pins, t)) if run.finished else run


def _apply_task_event(run: Run, event: e.TaskEvent, t: float) -> Run:
    if isinstance(event, e.PullSeen | e.FeedbackTaken) and run.status in ("following", "parked"):
        run = run.but(curfew=_next_curfew(run.pins, t))  # Skip one that passed meanwhile.
    if delivery.fails_batch(event):
        run = run.but(failed_batch=run.tasks[event.task].delivery.batch)
    task = apply_to_task(run.tasks[event.task], event, t)
    run = run.but(tasks=run.tasks | {task.id: task})
    if isinstance(event, e.TesterCalled):
        tester = _tester_for(task)
        return run.but(tasks=run.tasks | {tester.id: tester})
    if isinstance(event, e.TaskRetried | e.TaskReopened | e.LeftBehind):
        return _unfinished(run, t).but(declined=())
    if isinstance(event, e.TaskSkipped) and run.settings.effects:  # It held them back until now.
        return _unfinished(run, t)
    if isinstance(event, e.TaskHeld) and event.until:
        return run.but(announced_resets=(*run.announced_resets, event.until)[-_RESETS_KEPT:])
    if isinstance(event, e.Merged) and not event.overtaken:
        run = run.but(landed=event.batch.tip if event.batch else event.commit)
    if not isinstance(event, e.StepFact):
        return run
    by_role = run.by_role
    if role := event.role:
        by_role = by_role | {role: by_role[role] + event.spend if role in by_role else event.spend}
    clock = run.clock.with_work(event.spend.time, until=t)
    return run.but(total=run.total + event.spend, clock=clock, by_role=by_role)


def _tester_for(task: Task) -> Task:
    """It starts where the coder did, whatever that has done since."""
    start = task.files.start
    assert start
    return Task(
        spec=task.spec.but(after=()),
        writes_tests=True,
        phase="coding",
        files=Files(
            start=start, snapshot=start.snapshot, packs=(start.pack,) if start.pack else ()
        ),
        checks=Checks(baseline=task.checks.baseline),
    )


def _apply_run_event(run: Run, event: e.RunEvent, t: float) -> Run:
    match event:
        case e.RunStarted() | e.RunReconfigured():
            return _pinned(run, event.pins, t)
        case e.RunScheduled():
            return run.but(schedule=event.schedule)
        case e.RunPaused():
            return run.but(paused=event.reason)
        case e.RunStopped():
            return run.but(paused=event.reason, stopped=True)
        case e.TaskAdded():
            tasks = run.tasks | {event.spec.id: Task(spec=event.spec)}
            return _unfinished(run, t).but(tasks=tasks, announced_end=False)
        case e.RunFollowing():
            return run.but(announced_end=True)
        case e.Notified():
            return run.but(notices=run.notices[event.notices :])
        case e.EffectsRetried():
            return _unfinished(run, t)
        case e.EffectsPlanned() | e.EffectStarted() | e.EffectEnded():
            return run
        case e.RunResumed():
            run = run.but(paused=None, stopped=False, resumed=t, announced_resets=())
            return run.but(curfew=_next_curfew(run.pins, t))
        case e.RunFinished():
            return run.but(
                finished=True, paused=None, stopped=False, curfew=None, announced_end=False
            )
        case e.RunPruned():
            tasks = {id: _pruned(task, event) for id, task in run.tasks.items()}
            effects = tuple(effect.but(output=None) for effect in run.effects)
            return run.but(pruned=t, tasks=tasks, effects=effects)
        case e.CommandRecorded():
            return run.but(keys=run.keys + event.keys)
        case e.CommandIgnored():
            ignored = (*run.ignored, event)[-_IGNORED_KEPT:]
            return run.but(keys=run.keys + event.keys, ignored=ignored)
        case e.RequestOpened():
            effect = named(run, event.effect.name) if event.effect else None
            request = Request(opened=event, at=t, effect=effect)
            return run.but(requests=run.requests | {event.id: request})
        case e.RequestClosed():
            return _closed(run, event)
        case e.ToppedUp():
            return _topped_up(run, event)


def _pruned(task: Task, event: e.RunPruned) -> Task:
    branch = event.banked.get(task.id, task.delivery.branch)
    return task.but(output=None, delivery=task.delivery.but(branch=branch))


def _topped_up(run: Run, event: e.ToppedUp) -> Run:
    had = run.top_ups.get(event.account, {})
    more = {m: had.get(m, 0) + amount for m, amount in event.amount.given.items()}
    asking = [r.id for r in run.open_requests if (r.about, r.subject) == ("budget", event.account)]
    return run.but(
        top_ups=run.top_ups | {event.account: had | more},
        requests=run.requests | {id: run.requests[id].but(added=event.amount) for id in asking},
        declined=(),
    )


def _next_curfew(pins: Pins, after: float) -> float | None:
    curfew = pins.settings.timeouts.curfew
    return None if curfew is None else next_occurrence(curfew, after)


def _pinned(run: Run, pins: Pins, t: float) -> Run:
    tasks = dict(run.tasks)
    if pins.models != run.pins.models:
        for id, task in run.tasks.items():
            tasks[id] = task.but(attempts=attempts.after_model_change(task.attempts))
    for spec in pins.settings.tasks:
        tasks[spec.id] = _respecified(tasks.get(spec.id, Task(spec=spec)), spec)
        if tester := tasks.get(spec.id + TESTER):
            tasks[tester.id] = _respecified(tester, spec.but(after=()))
    note = Note(prompt="reconfigured")
    for id, old in run.tasks.items():
        changed = _surroundings(run.pins, old) != _surroundings(pins, tasks[id])
        if changed and old.agents.coder.number and note not in old.agents.coder.notes:
            tasks[id] = tasks[id].but(agents=tasks[id].agents.with_note("coder", note.prompt))
    finished = run.finished and len(tasks) == len(run.tasks)
    return run.but(pins=pins, tasks=tasks, curfew=_next_curfew(pins, t), finished=finished)


def _surroundings(pins: Pins, task: Task) -> tuple[object, ...]:
    """The settings of which an agent is told."""
    settings, sandbox = pins.settings, pins.settings.sandbox
    commands = (settings.setup, task.spec.test or settings.test, settings.timeouts.command)
    return (sandbox.kind, sandbox.allow_hosts, sandbox.forward_ports, settings.check, *commands)


def _respecified(task: Task, spec: TaskSettings) -> Task:
    if spec.brief != task.spec.brief and task.agents.coder.number:
        task = task.but(agents=task.agents.with_note("coder", "new_brief"))
    # Finished work can still be put in another order, which it then catches up with.
    return task.but(spec=task.spec.but(after=spec.after) if task.succeeded else spec)


def _closed(run: Run, event: e.RequestClosed) -> Run:
    request = run.requests[event.id].but(closed=event)
    freed = {
        task.id: lifecycle.after_answer(task).but(
            delivery=delivery.after_answer(task.delivery, request.opened, event, run.seq),
            agents=agents.after_answer(task.agents, request.opened, event),
        )
        for task in run.tasks.values()
        if task.request == event.id
    }
    declined = run.declined
    if event.answer == "rejected" and request.opened.about == "budget":
        declined += (request.opened.subject,)
    return run.but(
        requests=run.requests | {event.id: request}, tasks=run.tasks | freed, declined=declined
    )
