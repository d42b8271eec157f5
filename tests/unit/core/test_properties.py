"""Whatever happens, and in any order, the fold and the ledger keep their promises."""

import tempfile
from collections import Counter
from dataclasses import dataclass
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nightcrew.core.limits import budgets
from nightcrew.core.limits.rates import WINDOW
from nightcrew.core.limits.spend import Clock, Spend
from nightcrew.core.models.prices import priced
from nightcrew.core.planning.failures import Failure
from nightcrew.core.state import events as e
from nightcrew.core.state.run import Run
from nightcrew.journal.attempts import Attempt
from nightcrew.journal.ledger import LEASE
from tests.support.simulator import (
    MOST_INPUT,
    Simulator,
    new_journal,
    outcome,
    replied,
    shell,
    submission,
    used,
    verdict,
)

RUNS = ("one", "two")
COUNTED = ("usd", "tokens", "turns", "tool_calls")
ALLOWANCE = st.fixed_dictionaries(
    {},
    optional={
        "usd": st.integers(1, 40).map(lambda dimes: dimes / 10),
        "tokens": st.integers(100, 4_000),
        "turns": st.integers(1, 40),
        "tool_calls": st.integers(1, 40),
    },
)
SCOPES = dict.fromkeys(("task", "coder", "reviewer", "day"), ALLOWANCE)
SETTINGS = st.fixed_dictionaries(
    {
        "budget": st.builds(dict.__or__, ALLOWANCE, st.fixed_dictionaries({}, optional=SCOPES)),
        "limits": st.fixed_dictionaries(
            {
                "in_flight": st.sampled_from([2, 1, 4]),
                "requests_per_minute": st.sampled_from([100, 5]),
                "tokens_per_minute": st.sampled_from([100_000, 700]),
            }
        ),
        "retry": st.fixed_dictionaries({"attempts": st.sampled_from([8, 2])}),
    }
)


@dataclass
class Call:
    """A model call, as its provider would count it."""

    began: float
    tokens: int = 0


class RandomMoves:
    """Four tasks in two runs, with workers that fail, die and come back, and a person."""

    def __init__(self, sim, random, chosen):
        self.sim, self.random, self.limits = sim, random, chosen["limits"]
        self.drivers = [driver for id in RUNS for driver in sim.prepared(id, "ab", **chosen)]
        self.under_way, self.delivered = [], []

    def stir(self):
        moves = {self.begin: 20, self.finish: 20, self.command: 4, self.sleep: 2, self.redeliver: 2}
        self.random.choices(list(moves), list(moves.values()))[0]()

    def begin(self):
        if free := [
            driver for driver in self.drivers if driver.step and not driver.task.attempts.current
        ]:
            driver = self.random.choice(free)
            self.delivered.append((driver, driver.step))
            self.deliver(driver, driver.step)

    def redeliver(self):
        if self.delivered:
            self.deliver(*self.random.choice(self.delivered[-4:]))

    def deliver(self, driver, step):
        if isinstance(attempt := driver.begin(step), Attempt):
            if attempt.model and self.random.random() < 0.9:
                driver.send(attempt)
            self.under_way.append((driver, attempt))

    def finish(self):
        if self.under_way:
            driver, attempt = self.under_way.pop(self.random.randrange(len(self.under_way)))
            result = self.failure(attempt) if self.random.random() < 0.2 else self.success(attempt)
            driver.finish(attempt, result, self.random.uniform(0.01, 2))

    def usage(self):
        return Spend(
            input_tokens=self.random.randint(1, MOST_INPUT),
            output_tokens=self.random.randint(1, 100),
        )

    def failure(self, attempt):
        if not attempt.model:
            return Failure(fault=self.random.choice(["error", "permanent", "cut"]), error="No.")
        fault = self.random.choice([*get_args(e.Fault), "outage", "outage"])
        return Failure(fault=fault, error="No.", spend=priced(attempt.model, self.usage()))

    def success(self, attempt):
        pick, novelty = self.random.choice, f"{self.sim.now}"[-12:]
        match attempt.intent.does, attempt.task.role:
            case "model", _:
                return replied(attempt, pick([1, 1, 1, 0, 2]), self.usage())
            case "tool", "coder":
                uses = [submission(novelty), shell("ls"), shell("make", snapshot=novelty)]
                return used(attempt, pick(uses))
            case "tool", "reviewer" if attempt.task.phase == "reviewing":
                return used(attempt, pick([verdict(0), verdict(1), shell("ls")]))
            case "tool", _:
                return used(attempt, shell("ls"))
        return outcome(attempt, pick(["passed", "passed", "failed", "timed_out"]))

    def command(self):
        driver = self.random.choice(self.drivers)
        request = self.random.choice(list(driver.run.requests)[-2:] or ["none"])
        commands = [
            ("pause", {}),
            *[("resume", {})] * 3,
            *[("retry", {"task": driver.name})] * 2,
            ("top_up", {self.random.choice(COUNTED): self.random.randint(1, 300)}),
            *[("approve", {"request": request})] * 2,
            ("reject", {"request": request, "reason": "Enough."}),
        ]
        name, payload = self.random.choice(commands)
        driver.command(name, **payload)

    def sleep(self):
        self.sim.now += self.random.choice([1, LEASE + 1, WINDOW + 1])

    def calm(self):
        """Every attempt reports at last, many of them too late."""
        for driver, attempt in self.under_way:
            driver.finish(attempt, self.success(attempt))

    @property
    def runs(self):
        return [self.sim.journal.run(id) for id in RUNS]

    def check_reservations(self):
        held = sorted((call.run, call.task, call.attempt) for call in self.sim.reservations())
        intents = [
            (driver.id, driver.name, driver.task.attempts.current) for driver in self.drivers
        ]
        assert held == [(id, name, i.attempt) for id, name, i in intents if i and i.model]
        assert len(held) <= self.limits["in_flight"]

    def check_budgets(self):
        for run in self.runs:
            spends = [("run", "", run.spent), *((r, "", s) for r, s in run.by_role.items())]
            spends += [("task", task.id, task.spent) for task in run.tasks.values()]
            for scope, task, spend in spends:
                own = run.settings.budget if scope == "run" else getattr(run.settings.budget, scope)
                extra = run.top_ups.get(budgets.account(scope, task, ""), {})
                for measure, most in own.given.items():
                    assert spend.of(measure) <= most + extra.get(measure, 0) + 1e-6
        day = budgets.account("day", "", run.pins.day_of(self.sim.now))
        for measure, most in run.settings.budget.day.given.items():
            extra = max(run.top_ups.get(day, {}).get(measure, 0) for run in self.runs)
            assert sum(run.spent.of(measure) for run in self.runs) <= most + extra + 1e-6

    def check_fold(self):
        for run in self.runs:
            assert self.sim.refolded(run.id) == self.sim.reopened(run.id) == run
            assert Run.model_validate_json(run.model_dump_json()) == run
            for task in run.tasks.values():
                assert (task.status == "waiting") == (
                    task.request in [request.id for request in run.open_requests]
                )

    def check_bill(self):
        with self.sim.write() as tx:
            day = tx.ledger.day(self.runs[0].pins.day_of(tx.now))
        for measure in COUNTED:
            assert day.of(measure) == pytest.approx(sum(r.spent.of(measure) for r in self.runs))
        for driver in self.drivers:
            facts, run = driver.events(e.StepFact), driver.run
            for measure in COUNTED:
                own = sum(fact.spend.of(measure) for fact in facts if fact.task == driver.name)
                whole = pytest.approx(sum(fact.spend.of(measure) for fact in facts))
                assert driver.task.spent.of(measure) == pytest.approx(own)
                assert run.spent.of(measure) == whole
                assert sum(spend.of(measure) for spend in run.by_role.values()) == whole

    def check_outcomes(self):
        for driver in self.drivers[::2]:
            begun = Counter((fact.task, fact.attempt) for fact in driver.events(e.StepStarted))
            ends = driver.events(e.Outcome | e.StepFailed)
            assert Counter((fact.task, fact.attempt) for fact in ends) == begun
            # A task that is declined twice at one checkpoint is saved twice under one key.
            keys = [
                (f.task, f.step)
                for f in ends
                if not isinstance(f, e.StepFailed | e.PartialWorkSaved)
            ]
            assert len(set(keys)) == len(keys)

    def check_rates(self):
        calls = {}
        for record in (record for id in RUNS for record in self.sim.journal.records(id)):
            if isinstance(fact := record.event, e.StepFact):
                key = (record.run, fact.task, fact.attempt)
                if isinstance(fact, e.StepStarted) and fact.model:
                    calls[key] = Call(record.t)
                elif key in calls:
                    calls[key].tokens += fact.spend.tokens
        for first in calls.values():
            minute = [call for call in calls.values() if 0 <= call.began - first.began < WINDOW]
            assert len(minute) <= self.limits["requests_per_minute"]
            assert sum(call.tokens for call in minute) <= self.limits["tokens_per_minute"]


@settings(max_examples=12)
@given(SETTINGS, st.randoms(use_true_random=True))
def test_the_ledger_balances_and_no_limit_is_passed(chosen, random):
    with tempfile.TemporaryDirectory() as folder:
        moves = RandomMoves(Simulator(new_journal(folder), alone=True), random, chosen)
        for move in range(200):
            moves.stir()
            moves.check_reservations()
            moves.check_budgets()
            if move == 100:
                moves.sim.store_state("one")
        moves.calm()

        assert moves.sim.reservations() == []
        moves.check_budgets()
        moves.check_fold()
        moves.check_bill()
        moves.check_outcomes()
        moves.check_rates()
        moves.sim.journal.close()


def clock_of(steps):
    clock = Clock()
    for start, end in sorted(steps, key=lambda step: step[1]):
        clock = clock.with_work(end - start, until=end)
    return clock


@given(st.lists(st.tuples(st.integers(0, 300), st.integers(1, 40)), max_size=30))
def test_working_time_is_the_time_in_which_any_step_ran(steps):
    spans = [(start, start + seconds) for start, seconds in steps]

    assert clock_of(spans).seconds == len({t for span in spans for t in range(*span)})


@given(st.lists(st.tuples(st.integers(1, 9), st.integers(1, 9)), min_size=40, max_size=200))
def test_a_long_step_beside_many_short_ones_counts_once(steps):
    spans, now = [], 0
    for gap, seconds in steps:
        spans.append((now + gap, now := now + gap + seconds))

    assert clock_of(spans).seconds == sum(seconds for _, seconds in steps)
    assert len(clock_of(spans).spans) < 40
    assert clock_of([*spans, (0, now + 1)]).seconds == now + 1
