"""Budgets and rate limits hold, and running out is a decision for a person."""

import pytest

from nightcrew.core.limits import budgets
from nightcrew.core.limits.rates import WINDOW
from nightcrew.core.state.events import RequestOpened, TaskHeld
from nightcrew.journal.attempts import Attempt
from tests.support.simulator import DAY, Simulator, Use, new_journal, replied, shell, submission

# Each leaves room for exactly three of a `TaskDriver`'s turns.
THREE_TURNS = {"usd": 0.45, "tokens": 450, "turns": 3, "tool_calls": 3, "time": 6}


@pytest.fixture
def sim(tmp_path):
    return Simulator(new_journal(tmp_path), alone=True)


@pytest.mark.parametrize("measure", THREE_TURNS)
@pytest.mark.parametrize("scope", ["run", "task", "coder", "reviewer", "day"])
def test_each_measure_holds_in_each_scope_until_it_is_topped_up(sim, scope, measure):
    most = THREE_TURNS[measure]
    if measure == "time" and scope in ("run", "task", "day"):
        most += 1  # These pay for the setup too.
    [job] = sim.prepared(budget={measure: most} if scope == "run" else {scope: {measure: most}})
    if scope == "reviewer":
        job.turn(submission("changed"))
        job.run_step()

    assert job.work() == 3
    [request] = job.run.open_requests
    assert (job.run.status, job.task.status, request.about) == ("parked", "waiting", "budget")
    assert f"(budget.{scope}.{measure})".replace(".run.", ".") in request.summary

    assert job.command("top_up", **{measure: THREE_TURNS[measure]}) is None
    assert job.work() == (5 if measure in ("usd", "tokens") else 3)


def test_a_call_waits_for_a_siblings_reservation_and_asks_nobody(sim):
    first, second = sim.prepared(names="ab", budget={"tokens": 300})
    attempt = first.begin()

    assert second.begin().wait > 0
    assert second.begin().wait > 0
    assert [held.cause for held in second.events(TaskHeld)] == ["budget"]
    first.finish(attempt, replied(attempt))
    assert isinstance(second.begin(), Attempt)
    assert second.run.requests == {}


def test_tool_calls_run_out_in_the_middle_of_a_reply_and_go_on_from_there(sim):
    [job] = sim.prepared(budget={"tool_calls": 2})

    assert not job.turn(shell("a"), shell("b"), shell("c"))
    assert (job.run.status, job.run.spent.tool_calls) == ("parked", 2)
    job.command("top_up", tool_calls=1)
    assert job.use(shell("c"))
    assert job.task.agents.turns == 1


def test_the_day_is_shared_by_runs_and_begins_afresh(sim):
    [early], [late] = (sim.prepared(id, budget={"day": {"turns": 5}}) for id in "ab")

    assert (early.work(3), late.work()) == (3, 2)
    sim.now += DAY
    late.command("resume")
    assert late.work() == 5


def test_a_runaway_leaves_the_other_tasks_their_share(sim):
    runaway, *others = sim.prepared(names="abc", budget={"turns": 20})

    assert runaway.work() == 10
    assert [request.task for request in runaway.run.open_requests] == ["a"]
    assert [other.work(4) for other in others] == [4, 4]
    assert runaway.run.status == "running"


def test_a_share_smaller_than_one_worst_case_still_lets_each_task_start(sim):
    drivers = sim.prepared(names=[f"t{n}" for n in range(20)], budget={"usd": 1})

    assert [driver.work() for driver in drivers[:3]] == [2, 2, 2]


def test_every_budget_is_finite_by_default(sim):
    [job] = sim.start()

    for scope in ("task", "run", "day"):
        assert all(0 < budgets.limit(job.run, scope, m) < 10**10 for m in THREE_TURNS)


def test_tasks_that_run_out_together_share_one_request_and_one_answer(sim):
    first, second, queued = sim.prepared(names="abc", budget={"turns": 4, "task": {"turns": 9}})
    assert (first.work(), second.work()) == (4, 0)
    [request] = first.run.open_requests

    first.command("reject", request=request.id, reason="Enough.")
    assert queued.work() == 0
    for driver in (first, second, queued):
        driver.run_step()

    assert {task.status for task in first.run.tasks.values()} == {"shelved"}
    assert first.events(RequestOpened) == [request]

    first.command("retry", task="a")
    assert (first.work(), first.run.status) == (0, "parked")


@pytest.mark.parametrize("measure", THREE_TURNS)
def test_an_approval_lets_work_go_on_and_a_second_adds_nothing(sim, measure):
    [job] = sim.prepared(budget={measure: THREE_TURNS[measure]})
    job.work()
    [request] = job.run.open_requests

    assert job.command("approve", request=request.id) is None
    granted = job.run.top_ups
    assert job.work() > 0
    assert "already approved by Ada" in job.command("approve", request=request.id)
    assert (job.run.top_ups, job.run.status) == (granted, "parked")


@pytest.mark.parametrize("first", ["approve", "top_up", "top_up of the run"])
def test_a_second_answer_to_a_card_adds_nothing_even_once_the_next_is_open(sim, first):
    [job] = sim.prepared(budget={"turns": 2})
    job.work()
    [card] = job.run.open_requests
    fields = {"approve": {"request": card.id}, "top_up": {"request": card.id, "turns": 2}}
    assert job.command(first.split()[0], **fields.get(first, {"turns": 2})) is None
    assert job.work() == 2

    refusal = job.command("top_up", request=card.id, turns=9, by="Bob")

    assert refusal == f"Request {card.id} was already approved by Ada: 2 turns more."
    assert (job.run.top_ups, job.run.status) == ({"run": {"turns": 2}}, "parked")


def test_a_cards_top_up_raises_its_own_budget_and_answers_no_other_card(sim):
    drivers = sim.prepared(names="ab", budget={"task": {"turns": 1}})
    assert [driver.work() for driver in drivers] == [1, 1]
    own, other = drivers[0].run.open_requests

    assert "would not help" in drivers[0].command("top_up", request=own.id, usd=1)
    assert drivers[0].command("top_up", request=own.id, turns=3) is None

    assert (drivers[0].run.top_ups, drivers[0].run.open_requests) == (
        {"task:a": {"turns": 3}},
        [other],
    )


def test_a_top_up_approves_no_merge(sim):
    [job] = sim.prepared(deliver="merge")
    job.round(revised=1, files=0)
    job.run_step()
    [merge] = job.run.open_requests

    assert "does not ask for a top-up" in job.command("top_up", request=merge.id, usd=1)
    assert (job.run.top_ups, job.run.open_requests) == ({}, [merge])


def test_a_top_up_of_another_measure_is_refused(sim):
    [job] = sim.prepared(budget={"turns": 1})
    job.work()

    assert "budget.turns" in job.command("top_up", usd=5)
    assert (job.run.top_ups, job.run.status) == ({}, "parked")


def test_waiting_is_not_working_time_and_steps_side_by_side_count_once(sim):
    first, second = sim.prepared(names="ab")
    sim.now += DAY
    both = [(driver, driver.begin()) for driver in (first, second)]
    for driver, attempt in both:
        driver.finish(attempt, replied(attempt), seconds=10)
        sim.now -= 10

    assert (first.task.spent.time, first.run.spent.time) == (11, 12)


@pytest.mark.parametrize("limits", [{"tokens_per_minute": 450}, {"requests_per_minute": 3}])
def test_a_rate_limit_holds_across_runs_until_the_oldest_call_is_a_minute_old(sim, limits):
    [one], [other] = (sim.prepared(id, limits=limits) for id in "ab")
    first_ended = sim.now + 1

    assert (one.work(2), other.work()) == (2, 1)
    assert sim.now + other.begin().wait == first_ended + WINDOW
    assert next(iter(limits)) in other.task.reason
    sim.now = first_ended + WINDOW - 0.5
    assert other.work() == 0
    sim.now += 0.5
    assert other.work(1) == 1
    assert other.task.attempts.failed == 0


def test_a_call_whose_worst_case_is_over_tokens_per_minute_goes_alone(sim):
    [job] = sim.prepared(limits={"tokens_per_minute": 150})

    assert job.work() == 1
    sim.now += WINDOW
    assert job.work() == 1


def test_a_request_that_tokens_per_minute_can_never_allow_is_shelved(sim):
    [job] = sim.prepared(limits={"tokens_per_minute": 50})

    assert not job.turn(Use())
    assert job.task.status == "shelved"
    assert "limits.tokens_per_minute" in job.task.reason
