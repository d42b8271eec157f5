"""The order of a run's effects: each behind the gate, and undone in reverse if they fall short."""

import re

from nightcrew.core.approvals.requests import new_request, withdrawn
from nightcrew.core.settings import EffectSettings
from nightcrew.core.state.events import EffectsPlanned, Event, RequestKind, RequestOpened
from nightcrew.core.state.run import Effect, Run
from nightcrew.core.text import count, one_line
from nightcrew.core.values import digest

NOT_STARTED = "It was approved before, and did not start."
_READ_BY = {
    "make": ("Makefile", "GNUmakefile", "makefile"),
    "just": ("justfile", "Justfile"),
    **dict.fromkeys(("npm", "pnpm", "yarn"), ("package.json",)),
    "docker": ("Dockerfile", "compose.yaml", "docker-compose.yml"),
}


def effect_key(run: Run, effect: Effect) -> str:
    """The same on every attempt, and for the undo of what those attempts did."""
    parts = (run.id, run.started, run.effects_on, effect.spec.name, effect.generation)
    return digest(*parts, length=32)


def awaiting_outcome(run: Run, seen: Effect) -> bool:
    """Whether the start that `seen` knows of is still the latest, and is not settled."""
    start = (seen.spec.name, seen.starts, seen.started_at)
    return any(e.starts and (e.spec.name, e.starts, e.started_at) == start for e in run.effects)


def pending_for_effects(run: Run) -> list[Event]:
    if run.finished or not (run.settings.effects or run.effects):
        return []
    for effect in run.effects:
        if effect.stage == "unknown":
            return [_ask(run, effect, "in-doubt")]
        if effect.stage in ("approved", "running", "in_doubt"):
            return []
    asking = [request for request in run.open_requests if request.effect]
    if not run.landed or any(not t.ended or t.status == "shelved" for t in run.backlog):
        return withdrawn(asking, "a task is at work again")
    planned = tuple(effect.spec for effect in run.effects)
    if (run.effects_on, planned) != (run.landed, run.settings.effects):
        plan = EffectsPlanned(commit=run.landed, effects=run.settings.effects)
        return [*withdrawn(asking, "the effects or their commit changed"), plan]
    return [] if asking else _next_request(run)


def _next_request(run: Run) -> list[Event]:
    if not any(effect.result in ("failed", "declined") for effect in run.effects):
        pending = [effect for effect in run.effects if effect.result == "pending"]
        return [_ask(run, pending[0], "effect")] if pending else []
    for effect in reversed(run.effects):
        if effect.result == "kept":  # What it stands on must stay too.
            break
        if effect.result == "confirmed" and effect.spec.undo:
            return [_ask(run, effect, "undo")]
    return []


def tally(run: Run) -> str:
    return f"{sum(e.stands for e in run.effects)}/{len(run.settings.effects)} effects confirmed"


def _ask(run: Run, effect: Effect, about: RequestKind) -> RequestOpened:
    spec = effect.spec
    command = one_line(effect.command, 200)
    if about == "in-doubt":
        what = f"the undo of {spec.name}" if effect.undoing else spec.name
        summary = f"Did {what} happen? {effect.detail}"
    elif about == "undo":
        summary = f"Only {tally(run)}. Undo {spec.name}: {command}"
    else:
        summary = f"Run {spec.name}: {command}"
    again = [effect.detail] if effect.detail.startswith(NOT_STARTED) else []
    request = new_request(run, about, None, f"effect:{spec.name}", summary, (spec, run.effects_on))
    return request.but(
        effect=spec, commit=run.effects_on, flags=(*again, *_agents_files(run, spec))
    )


def _agents_files(run: Run, spec: EffectSettings) -> list[str]:
    """An effect runs with secrets and no sandbox, on files that the agents may have written."""
    changed = {file for task in run.tasks.values() for file in task.delivery.merged_files}
    commands = " ".join(filter(None, [spec.run, spec.query, spec.undo]))
    words = {
        word.removeprefix("./").rstrip("/") for word in re.findall(r"[^\s;&|<>()='\"`]+", commands)
    }
    words |= {file for program, files in _READ_BY.items() if program in words for file in files}

    def is_named(file: str) -> bool:
        module = file.removesuffix(".py").replace("/", ".")
        inside = any(f"/{word}/" in f"/{file}/" for word in words)
        by_path = any(word.endswith(f"/{file}") for word in words)  # As in $PWD/deploy.sh.
        return inside or by_path or module in words or (" " in file and file in commands)

    named = sorted(filter(is_named, changed))
    flags = [
        f"The agents changed {one_line(file)}, which this effect runs or names."
        for file in named[:20]
    ]
    if others := sorted(changed - set(named[:20])):
        listed = one_line(", ".join(others), 1_000)
        flags.append(
            f"It could also reach {count(len(others), 'other file')} that they changed: {listed}"
        )
    return flags
