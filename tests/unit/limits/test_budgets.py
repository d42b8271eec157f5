"""Budgets and rate limits hold, and running out is a decision for a person."""

import re
import shlex
import subprocess
import time
from contextlib import closing
from datetime import datetime

import psutil
import pytest

from nightcrew.core.limits import budgets
from nightcrew.core.limits.rates import WINDOW
from nightcrew.core.state.events import RequestOpened, TaskHeld
from nightcrew.host.home import Home
from nightcrew.journal.attempts import Attempt
from nightcrew.journal.store import Journal
from nightcrew.service.embedded.record import read_record
from tests.support.cli import Scenario, tasks, wait_for
from tests.support.journals import DAY, Use, replied, shell, submission
from tests.support.model_server import SUBMIT, ModelServer, Say, bash, plays
from tests.support.processes import HeldReply, Service, kill, running

# Each leaves room for exactly three of a `Hand`'s turns.
THREE_TURNS = {"usd": 0.45, "tokens": 450, "turns": 3, "tool_calls": 3, "time": 6}
THREE_LINES = plays(*(bash(f"echo {n} >> lines.txt") for n in range(3)), SUBMIT)


def journal_of(scenario):
    return Journal(Home(scenario.cli.home).journal)


def reservations(journal):
    with journal.write() as tx:
        return tx.ledger.reservations()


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

    assert job.say("top_up", **{measure: THREE_TURNS[measure]}) is None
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
    job.say("top_up", tool_calls=1)
    assert job.use(shell("c"))
    assert job.task.agents.turns == 1


def test_the_day_is_shared_by_runs_and_begins_afresh(sim):
    [early], [late] = (sim.prepared(id, budget={"day": {"turns": 5}}) for id in "ab")

    assert (early.work(3), late.work()) == (3, 2)
    sim.now += DAY
    late.say("resume")
    assert late.work() == 5


def test_a_runaway_leaves_the_other_tasks_their_share(sim):
    runaway, *others = sim.prepared(names="abc", budget={"turns": 20})

    assert runaway.work() == 10
    assert [request.task for request in runaway.run.open_requests] == ["a"]
    assert [other.work(4) for other in others] == [4, 4]
    assert runaway.run.status == "running"


def test_a_share_smaller_than_one_worst_case_still_lets_each_task_start(sim):
    hands = sim.prepared(names=[f"t{n}" for n in range(20)], budget={"usd": 1})

    assert [driver.work() for driver in hands[:3]] == [2, 2, 2]


def test_every_budget_is_finite_by_default(sim):
    [job] = sim.start()

    for scope in ("task", "run", "day"):
        assert all(0 < budgets.limit(job.run, scope, m) < 10**10 for m in THREE_TURNS)


def test_tasks_that_run_out_together_share_one_request_and_one_answer(sim):
    first, second, queued = sim.prepared(names="abc", budget={"turns": 4, "task": {"turns": 9}})
    assert (first.work(), second.work()) == (4, 0)
    [request] = first.run.open_requests

    first.say("reject", request=request.id, reason="Enough.")
    assert queued.work() == 0
    for driver in (first, second, queued):
        driver.run_step()

    assert {task.status for task in first.run.tasks.values()} == {"shelved"}
    assert first.events(RequestOpened) == [request]

    first.say("retry", task="a")
    assert (first.work(), first.run.status) == (0, "parked")


@pytest.mark.parametrize("measure", THREE_TURNS)
def test_an_approval_lets_work_go_on_and_a_second_adds_nothing(sim, measure):
    [job] = sim.prepared(budget={measure: THREE_TURNS[measure]})
    job.work()
    [request] = job.run.open_requests

    assert job.say("approve", request=request.id) is None
    granted = job.run.top_ups
    assert job.work() > 0
    assert "already approved by Ada" in job.say("approve", request=request.id)
    assert (job.run.top_ups, job.run.status) == (granted, "parked")


@pytest.mark.parametrize("first", ["approve", "top_up", "top_up of the run"])
def test_a_second_answer_to_a_card_adds_nothing_even_once_the_next_is_open(sim, first):
    [job] = sim.prepared(budget={"turns": 2})
    job.work()
    [card] = job.run.open_requests
    fields = {"approve": {"request": card.id}, "top_up": {"request": card.id, "turns": 2}}
    assert job.say(first.split()[0], **fields.get(first, {"turns": 2})) is None
    assert job.work() == 2

    refusal = job.say("top_up", request=card.id, turns=9, by="Bob")

    assert refusal == f"Request {card.id} was already approved by Ada: 2 turns more."
    assert (job.run.top_ups, job.run.status) == ({"run": {"turns": 2}}, "parked")


def test_a_cards_top_up_raises_its_own_budget_and_answers_no_other_card(sim):
    hands = sim.prepared(names="ab", budget={"task": {"turns": 1}})
    assert [driver.work() for driver in hands] == [1, 1]
    own, other = hands[0].run.open_requests

    assert "would not help" in hands[0].say("top_up", request=own.id, usd=1)
    assert hands[0].say("top_up", request=own.id, turns=3) is None

    assert (hands[0].run.top_ups, hands[0].run.open_requests) == ({"task:a": {"turns": 3}}, [other])


def test_a_top_up_approves_no_merge(sim):
    [job] = sim.prepared(deliver="merge")
    job.round(revised=1, files=0)
    job.run_step()
    [merge] = job.run.open_requests

    assert "does not ask for a top-up" in job.say("top_up", request=merge.id, usd=1)
    assert (job.run.top_ups, job.run.open_requests) == ({}, [merge])


def test_a_top_up_of_another_measure_is_refused(sim):
    [job] = sim.prepared(budget={"turns": 1})
    job.work()

    assert "budget.turns" in job.say("top_up", usd=5)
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


def test_the_card_shows_the_invoice_and_its_answers_carry_on_from_the_checkpoint(scenario, model):
    model.respond = THREE_LINES
    priced = model.settings(price={"input": 100, "output": 1_000}, max_output_tokens=100)

    status = scenario.run(code=3, model=priced, budget={"turns": 2})

    [request] = status["requests"]
    assert (status["status"], request["kind"]) == ("parked", "budget")
    card = scenario.cli("inbox", request["id"]).stdout
    read, written = sum(r.input_tokens for r in model.requests), 2 * model.OUTPUT_TOKENS
    usd = (100 * read + 1_000 * written) / 1e6
    for row in ("job", "All by the coder", "Total"):
        assert re.search(rf"{row} +2 +2 +{read:,} +0 +{written} +\S+ +\${usd:.2f}", card)

    top_up = shlex.split(re.search("nightcrew (top-up .*)", card)[1], comments=True)
    scenario.cli(*top_up, "--by", "Ada")
    [request] = scenario.wait(code=3)["requests"]
    assert "already approved by Ada" in scenario.cli(*top_up, code=2).stderr
    assert "with 2 turns more" in scenario.cli("approve", request["id"]).stderr
    scenario.wait()

    assert scenario.delivered("lines.txt") == "0\n1\n2\n"
    assert [request.turn for request in model.of("coder")] == [0, 1, 2, 3]


def test_a_run_that_cannot_afford_its_model_is_resumed_on_a_cheaper_one(scenario, model):
    model.respond = THREE_LINES
    # A call reserves $1 and costs $0.20, so two fit.
    dear = model.settings(price={"input": 0, "output": 10_000}, max_output_tokens=100)
    scenario.run(code=3, model=dear, budget={"usd": 1.3})

    scenario.configure(
        model=dear | {"name": "openai-chat:cheap", "price": {"input": 0, "output": 50}}
    )
    scenario.cli("resume", scenario.id, "--reload-config")

    assert scenario.wait()["spent"]["usd"] == pytest.approx(2 * 0.2 + 3 * 0.001)
    assert [b'"cheap"' in r.body for r in model.requests] == [False, False, True, True, True]
    assert scenario.delivered("lines.txt") == "0\n1\n2\n"


def test_declining_banks_a_partial_branch_and_a_retry_goes_on(scenario, model):
    model.respond = THREE_LINES
    [request] = scenario.run(code=3, budget={"task": {"turns": 2}})["requests"]

    scenario.cli("reject", request["id"], "--reason", "Too dear.")

    [task] = scenario.wait(code=1)["tasks"]
    assert (task["status"], task["branch"]) == ("shelved", f"{scenario.branch()}.partial")
    assert "Too dear." in task["reason"]
    assert scenario.repo.show(task["branch"], "lines.txt") == "0\n1\n"
    assert scenario.repo.git("log", "-1", "--format=%s", task["branch"]).startswith("PARTIAL")

    scenario.configure(budget={"task": {"turns": 9}})
    scenario.cli("retry", scenario.id, "job", "--reload-config")

    assert scenario.wait()["tasks"][0]["branch"] == scenario.branch()
    assert scenario.delivered("lines.txt") == "0\n1\n2\n"


@pytest.mark.slow
def test_time_that_a_frozen_worker_lost_is_not_working_time(scenario, model):
    frozen, held = 6, HeldReply(model, turn=0)
    scenario.start()
    worker = Service(scenario.cli).worker
    held.reached()

    worker.suspend()
    try:
        time.sleep(frozen)
    finally:
        worker.resume()
    held.release()
    scenario.wait()

    steps = [event for event in scenario.events() if event.get("attempt") == 2]
    began, ended = (datetime.fromisoformat(steps[n]["t"]) for n in (0, -1))
    assert steps[0]["does"] == "model"
    assert steps[-1]["spend"]["time"] < (ended - began).total_seconds() - frozen / 2


def warm_up(cli, repo):
    """A worker that has yet to load its provider would find the money gone when it had."""
    with closing(ModelServer()) as other:
        while len({call.headers.get("openai-organization") for call in other.requests}) < 2:
            Scenario(cli, repo, other).run(tasks=tasks(*"abcd"), limits={"concurrency": 4})


@pytest.mark.slow
def test_eight_tasks_in_two_runs_on_two_workers_pass_no_limit(own_scenario, model):
    nights = [own_scenario, Scenario(own_scenario.cli, own_scenario.repo, model)]
    cli, rate, in_flight = own_scenario.cli, 16, 3
    model.respond = lambda request: Say(bash(f"echo {request.turn}").calls, delay=1)
    settings = {
        # A call reserves $0.30 and costs $0.20.
        "model": model.settings(price={"input": 0, "output": 10_000}, max_output_tokens=30),
        "budget": {"usd": 2.95, "task": {"usd": 9}, "day": {"usd": 4.15}},
        "limits": {"concurrency": 4, "in_flight": in_flight, "requests_per_minute": rate},
    }
    cli.env["TZ"] = f"UTC{time.gmtime().tm_hour - 12:+d}"  # Noon, so that the day does not turn.
    cli("up")

    # The client library sends this variable as a header, which tells the workers apart.
    with running(cli, "worker", env={"OPENAI_ORG_ID": "second"}, stderr=subprocess.PIPE) as second:
        next(line for line in second.stderr if "Working on task queue" in line)
        warm_up(cli, own_scenario.repo)
        for scenario, name in zip(nights, "xy", strict=True):
            scenario.start(tasks=tasks(*(f"{name}{n}" for n in range(4))), **settings)
        statuses = [scenario.wait(code=3) for scenario in nights]

    calls = sorted(model.requests, key=lambda request: request.arrived)
    assert {call.headers.get("openai-organization") for call in calls} == {None, "second"}
    assert len(calls) == 20
    for status, name in zip(statuses, "xy", strict=True):
        own = sum(call.brief.startswith(name) for call in calls)
        assert status["spent"]["usd"] == pytest.approx(0.2 * own)
        assert own <= 14
    for call in calls:
        assert sum(other.arrived <= call.arrived < other.ended for other in calls) <= in_flight
    assert all(b.arrived - a.arrived >= WINDOW for a, b in zip(calls, calls[rate:], strict=False))


@pytest.mark.timeout(900)  # A worker starts for each, one after another.
@pytest.mark.parametrize("times", [1, pytest.param(10, marks=pytest.mark.slow)])
def test_kills_during_model_calls_leak_no_reservation_and_no_slot(own_scenario, model, times):
    scenario, held = own_scenario, HeldReply(model, turn=0)
    scenario.start(limits={"in_flight": 1}, retry={"attempts": 1, "per_task": 1})
    journal, home = journal_of(scenario), Home(scenario.cli.home)

    for kills in range(times):
        wait_for(lambda kills=kills: len(model.requests) > kills, seconds=150)
        assert len(reservations(journal)) == 1
        kill(psutil.Process(read_record(home).worker.pid))
    held.release()
    status = scenario.wait()

    assert reservations(journal) == []
    events = scenario.events()
    reserved = {e["attempt"]: e["reserved"] for e in events if e["kind"] == "step.started"}
    sent = {e["attempt"] for e in events if e["kind"] == "model.sent"}
    lost = [reserved[n] for n in sent & {e["attempt"] for e in events if e.get("fault") == "lost"}]
    answered = [e["spend"] for e in events if e["kind"] == "model.replied"]
    assert len(lost) >= times
    assert len(answered) == 3
    owed = sum(spend["input_tokens"] + spend["output_tokens"] for spend in lost + answered)
    assert status["spent"]["tokens"] == owed
