"""The seeded runs of `chaos --faults`. One merges and runs effects, and one opens pull requests."""

from collections.abc import Callable
from random import Random

from nightcrew.chaos.model import UsageLimit
from nightcrew.chaos.pull_requests import PullRequestScenario
from nightcrew.chaos.scenario import Scenario
from nightcrew.chaos.testbed import Testbed

LONG_FREEZE = 25
"""Seconds. It outlasts a heartbeat timeout and a lease, so stale attempts report late."""
_DELAY = 0.5


def _start_merging(testbed: Testbed, id: str, rng: Random) -> Scenario:
    tasks = {task: rng.randint(1, 3) for task in ("one", "two", "three")}
    scenario = Scenario(testbed, id, tasks, _DELAY)
    effects = [
        scenario.effect(name, f"sleep {_DELAY}", query=name != "announce")
        for name in ("migrate", "deploy", "announce")
    ]
    return _start(scenario, rng, deliver="merge", effects=effects)


def _start_proposing(testbed: Testbed, id: str, rng: Random) -> Scenario:
    tasks = {task: rng.randint(1, 2) for task in ("one", "two")}
    return _start(PullRequestScenario(testbed, id, tasks, _DELAY), rng)


STARTERS: dict[str, Callable[[Testbed, str, Random], Scenario]] = {
    "merge": _start_merging,
    "pull": _start_proposing,
}


def _start(scenario: Scenario, rng: Random, **settings: object) -> Scenario:
    """One task waits for an answer, and one guesses. One role meets a usage limit."""
    for task, guess in zip(rng.sample(list(scenario.tasks), 2), (False, True), strict=True):
        turn = rng.randint(1, scenario.tasks[task] + 1)
        scenario.ask(task, turn, guess, late=rng.randint(0, 40) if guess else 0)
    limit = UsageLimit(calls=rng.randint(0, 2), seconds=rng.uniform(3, 6))
    scenario.subscribe(rng.choice(["coder", "reviewer"]), limit)
    scenario.start(
        replies=rng.randint(2, 6),
        limits={"concurrency": 3, "history_events": 100},
        timeouts={"model_idle": 5, "effect": 2 * LONG_FREEZE},
        # However unlucky a step is, the shelf would be a correct ending that proves nothing.
        retry={"backoff": 0.2, "max_backoff": 2}
        | dict.fromkeys(("attempts", "per_task", "crashes"), 1_000),
        **settings,
    )
    return scenario
