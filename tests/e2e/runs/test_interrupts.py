"""Stopping and signalling a run, where Temporal itself plays a part."""

import asyncio

import pytest

from nightcrew.host.home import Home
from nightcrew.service.embedded.open_server import key_of
from tests.support.approvals import faults
from tests.support.cli import Scenario, wait_for
from tests.support.processes import appends_around, kill, suspended, wait_until_gone
from tests.support.service import Service, connect_as_owner


def with_workflow(scenario, act):
    async def connected():
        client = await connect_as_owner(scenario.cli)
        return await act(client.get_workflow_handle(scenario.id))

    return asyncio.run(connected())


@pytest.mark.slow
def test_stop_all_cuts_every_run_while_the_temporal_server_is_dead(
    own_scenario, workers, cli, model, gate
):
    first = own_scenario
    workers.start()
    second = Scenario(first.cli, first.repo, model)
    for scenario in (first, second):
        appends_around(gate, scenario)
    first.start()
    commands = gate.reached()
    second.start()
    commands += gate.reached(but=commands)
    service = Service(cli)

    with suspended(service.supervisor):  # So that the server stays dead.
        kill(service.server)
        stopped = first.cli.json("stop", "--all")
        wait_until_gone(commands)
        wait_for(lambda: faults(first) == faults(second) == ["cut"])

    assert {run["id"]: run["status"] for run in stopped} == dict.fromkeys(
        [first.id, second.id], "stopped"
    )
    Service(cli)
    gate.open()
    first.cli("resume", first.id)
    first.wait()
    assert first.delivered("log.txt") == "first\nbefore\nafter\n"
    assert second.status()["status"] == "stopped"


@pytest.mark.slow
def test_cancelling_the_workflow_stops_the_run_each_time_and_leaves_it_open(scenario, gate):
    appends_around(gate, scenario)
    scenario.start()

    async def execution(workflow):
        described = await workflow.describe()
        return described.run_id, described.status.name

    for _ in range(2):
        command = gate.reached()
        cancelled, _ = with_workflow(scenario, execution)
        assert scenario.cli.temporal("workflow", "cancel", "-w", scenario.id).returncode == 0
        wait_until_gone(command)
        if not key_of(Home(scenario.cli.home)):  # The signer sends `stop` in its place.
            wait_for(lambda old=cancelled: with_workflow(scenario, execution)[0] != old)
        assert with_workflow(scenario, execution)[1] == "RUNNING"
        assert scenario.state().paused == "stopped by temporal workflow cancel"
        with_workflow(scenario, lambda workflow: workflow.signal("resume"))
    gate.reached()
    gate.open()

    assert with_workflow(scenario, lambda workflow: workflow.result())["status"] == "finished"
    assert scenario.delivered("log.txt") == "first\nbefore\nafter\n"


@pytest.mark.slow
def test_signals_are_recorded_once_and_in_order_across_continue_as_new(scenario, model):
    scenario.run(code=3, budget={"turns": 1}, limits={"history_events": 20})
    messages = [f"Message {n}." for n in range(30)]

    async def send(workflow):
        executions = set()
        for n, message in enumerate(messages):
            for _ in range(2):
                await workflow.signal("steer", {"task": "job", "message": message, "key": str(n)})
            executions.add((await workflow.describe()).run_id)
            while n % 10 == 9 and len(scenario.state().tasks["job"].steering.messages) <= n:
                await asyncio.sleep(0.02)
        for _ in range(2):
            await workflow.signal("top_up", {"turns": 10, "key": "more"})
        await workflow.result()
        return executions

    assert len(with_workflow(scenario, send)) > 1

    run = scenario.state()
    assert list(run.tasks["job"].steering.messages) == messages
    assert run.top_ups == {"run": {"turns": 10}}
    assert len(scenario.events("word.ignored")) == len(messages) + 1
    assert all(message in model.of("coder")[-1].text for message in messages)


@pytest.mark.slow
def test_a_burst_of_huge_signals_does_not_wedge_the_run(scenario):
    scenario.run(code=3, budget={"turns": 1})
    worker = Service(scenario.cli).worker

    async def send(workflow):
        worker.suspend()  # So that they all arrive together.
        for _ in range(5):
            await workflow.signal("steer", {"task": "job", "message": "夜" * 150_000})
        await workflow.signal("top_up", {"turns": 10})
        worker.resume()

    with_workflow(scenario, send)

    wait_for(lambda: scenario.state().finished, seconds=240)
    assert len(scenario.events("word.ignored")) == 5
