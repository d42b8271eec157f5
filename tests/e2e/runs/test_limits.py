"""Budgets, rate limits and the curfew, across workers and Temporal's timers."""

import json
import subprocess
import time
from contextlib import closing
from datetime import datetime

import pytest

from nightcrew.core.limits.rates import WINDOW
from nightcrew.host.home import Home
from nightcrew.journal.store import Journal
from tests.support.approvals import set_curfew_soon, statuses
from tests.support.cli import Scenario, tasks, wait_for
from tests.support.model_server import ModelServer, Say, bash, plays, refuse
from tests.support.processes import HeldReply, running
from tests.support.service import Service


def journal_of(scenario):
    return Journal(Home(scenario.cli.home).journal)


def reservations(journal):
    with journal.write() as tx:
        return tx.ledger.reservations()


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
    scenarios = [own_scenario, Scenario(own_scenario.cli, own_scenario.repo, model)]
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
        for scenario, name in zip(scenarios, "xy", strict=True):
            scenario.start(tasks=tasks(*(f"{name}{n}" for n in range(4))), **settings)
        statuses = [scenario.wait(code=3) for scenario in scenarios]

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


@pytest.mark.parametrize("times", [1, pytest.param(10, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_kills_during_model_calls_leak_no_reservation_and_no_slot(
    own_scenario, workers, model, times
):
    scenario, held = own_scenario, HeldReply(model, turn=0)
    workers.start()
    scenario.start(limits={"in_flight": 1}, retry={"attempts": 1, "per_task": 1})
    journal = journal_of(scenario)

    for kills in range(times):
        wait_for(lambda kills=kills: len(model.requests) > kills, seconds=150)
        assert len(reservations(journal)) == 1
        workers.crash()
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


@pytest.mark.slow
def test_a_long_retry_after_is_a_timer_that_the_curfew_ends(scenario, model):
    model.respond = plays(refuse(429, headers={"Retry-After": "432"}))
    scenario.start(retry={"attempts": 1, "per_task": 1})
    due = wait_for(lambda: scenario.state().tasks["job"].attempts.retry.retry_at)
    assert due >= model.requests[0].ended + 432

    def task_history():
        described = scenario.cli.temporal("workflow", "describe", "-w", scenario.id, "-o", "json")
        [child] = json.loads(described.stdout)["pendingChildren"]
        shown = scenario.cli.temporal("workflow", "show", "-w", child["workflowId"], "-o", "json")
        return [event["eventType"] for event in json.loads(shown.stdout)["events"]]

    wait_for(lambda: task_history()[-1] == "EVENT_TYPE_TIMER_STARTED")
    set_curfew_soon(scenario)
    status = scenario.wait(code=3)

    assert status["status"] == "paused" and "curfew" in status["reason"]
    assert statuses(status) == {"job": "working"} and len(model.requests) == 1

    with closing(ModelServer()) as other:
        scenario.configure(model=other.settings(), timeouts={})
        scenario.cli("resume", scenario.id, "--reload-config")
        scenario.wait()
    assert "model.base_url" in " ".join(scenario.events("run.reconfigured")[-1]["changes"])
