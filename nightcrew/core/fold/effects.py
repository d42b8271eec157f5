"""The part of the fold that follows the effects.

idle -> asked -> approved -> running -> idle, with a result
                    ^           |
                    +-----------+-> unknown -> in_doubt -> a person says whether it happened
                  `query` says that it did not
"""

from typing import Literal

from nightcrew.core.state import events as e
from nightcrew.core.state.run import Effect, Run


def apply_to_effects(run: Run, event: e.RunEvent, t: float) -> Run:
    match event:
        case e.EffectsPlanned():
            # What was done on this very commit is not done again.
            same = {x.spec.name: x for x in run.effects} if event.commit == run.effects_on else {}
            plan = (same.get(s.name, Effect(spec=s)).but(spec=s) for s in event.effects)
            return run.but(effects=tuple(plan), effects_on=event.commit)
        case e.EffectsRetried():
            return run.but(effects=tuple(map(_retried, run.effects)))
        case e.RequestOpened() if event.effect:
            effect = named(run, event.effect.name)
            return _with(
                run, effect.but(stage="in_doubt" if event.about == "in-doubt" else "asked")
            )
        case e.RequestClosed() if spec := run.requests[event.id].opened.effect:
            return _with(run, _answered(named(run, spec.name), event))
        case e.EffectStarted():
            effect = named(run, event.effect)
            return _with(run, effect.but(stage="running", starts=effect.starts + 1, started_at=t))
        case e.EffectEnded():
            effect = named(run, event.effect).but(detail=event.detail, output=event.output)
            return _with(run, _ended(effect, event))
        case _:
            return run


def named(run: Run, name: str) -> Effect:
    return next(effect for effect in run.effects if effect.spec.name == name)


def _with(run: Run, new: Effect) -> Run:
    return run.but(effects=tuple(new if x.spec.name == new.spec.name else x for x in run.effects))


def _happened(effect: Effect) -> Effect:
    return effect.but(stage="idle", starts=0, result="undone" if effect.undoing else "confirmed")


def _given_up(effect: Effect, result: Literal["failed", "declined"]) -> Effect:
    return effect.but(stage="idle", starts=0, result="kept" if effect.undoing else result)


def _ended(effect: Effect, event: e.EffectEnded) -> Effect:
    match event.outcome:
        case "happened":
            return _happened(effect)
        case "failed":
            return _given_up(effect, "failed")
        case "did_not_happen":
            return effect.but(stage="approved")
        case "unknown":
            return effect.but(stage="unknown")
        case "not_started":
            return effect.but(stage="idle")


def _answered(effect: Effect, event: e.RequestClosed) -> Effect:
    in_doubt = effect.stage == "in_doubt"
    match event.answer:
        case "withdrawn" | "answered":
            return effect.but(stage="idle")
        case "approved" if in_doubt:
            return _happened(effect.but(detail=f"{event.by} says that it happened."))
        case "approved":
            return effect.but(stage="approved")
        case "rejected" if in_doubt and not event.final:
            return effect.but(stage="approved")
        case "rejected":
            what = "Its undo was declined" if effect.undoing else "Declined"
            return _given_up(effect.but(detail=f"{what} by {event.by}: {event.reason}"), "declined")


def _retried(effect: Effect) -> Effect:
    if effect.stands:
        return effect.but(result="confirmed")
    return Effect(spec=effect.spec, generation=effect.generation + (effect.result == "undone"))
