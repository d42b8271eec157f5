"""How much each checker had to look at, in the runs of `chaos --faults`."""

from collections.abc import Callable, Iterator, Sized

from nightcrew.chaos.checkers import CHECKERS, limits_met
from nightcrew.chaos.evidence import Evidence
from nightcrew.chaos.verdicts import Verdict, check
from nightcrew.core.text import count

Measure = Callable[[Evidence], Sized]


def _acts(kind: str) -> Measure:
    return lambda seen: [act for act in seen.happened if act.split()[0] == kind]


def _limits_waited_for(seen: Evidence) -> set[float]:
    """Only the run that used the subscription up counts it, though it may hold up another."""
    waited = any(event["cause"] == "usage_limit" for event in seen.of("task.held"))
    return {call.resets for _, call in limits_met(seen) if waited and call.uses_up}


_MEASURES: dict[str, dict[str, Measure]] = {
    "nothing doubled": {
        "edit": lambda seen: " ".join(seen.delivered.values()).split(),
        "merge": _acts("merge"),
        "effect": _acts("effect"),
    },
    "nothing unapproved": {"approval": lambda seen: seen.approvals},
    "no budget passed": {
        "model call": lambda seen: seen.calls,
        "top-up": lambda seen: seen.grants[1:],
    },
    "fold matches workflow": {
        "step": lambda seen: seen.deliveries,
        "status check": lambda seen: seen.sightings,
    },
    "no orphan": {
        "lost attempt": lambda seen: [e for e in seen.events if e.get("fault") == "lost"],
    },
    "each answer heard once": {
        "answered question": lambda s: {c.task for c in s.calls if c.role == "coder" and c.answers},
    },
    "usage limits waited out": {"usage limit": _limits_waited_for},
    "one pull request for each task": {
        "pull request": lambda seen: seen.pulls,
        "answered comment": lambda seen: [pull for pull in seen.pulls if pull.replies],
    },
}
_REQUIRED = ("answered question", "usage limit", "pull request", "answered comment")
"""Without one of each, its checker would pass for having seen nothing."""


def verdicts_on(runs: dict[str, Evidence]) -> Iterator[Verdict]:
    for name in CHECKERS:
        totals = {
            noun: sum(len(measure(seen)) for seen in runs.values())
            for noun, measure in _MEASURES[name].items()
        }
        unseen = [f"no run had any {noun}" for noun in _REQUIRED if totals.get(noun) == 0]
        detail = ", ".join(count(total, noun) for noun, total in totals.items())
        yield Verdict(name, detail, check(name, runs) + unseen)
