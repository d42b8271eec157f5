"""What a person can do to a run that is under way: pause, steer, add, drop and stop."""

import asyncio

import pytest

from nightcrew.journal.store import Journal
from nightcrew.service.client import connect_embedded
from tests.support.cli import Scenario, tasks, wait_for
from tests.support.model_server import ACCEPT, SUBMIT, bash, call, plays
from tests.support.processes import Gate, HeldReply, Service, kill, wait_until_gone

pytestmark = pytest.mark.timeout(900)

WRITE = bash("echo new > new.txt")


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gates", "tool")
    yield gate
    gate.open()


def appends_around(gate, scenario):
    """A task whose second command waits halfway, and would show if it took effect twice."""
    scenario.model.respond = plays(
        bash("echo first >> log.txt"),
        bash(f"echo before >> log.txt; {gate.command}; echo after >> log.txt"),
        SUBMIT,
    )
    scenario.configure(sandbox={"read": [str(scenario.repo.path.parent / "gates")]})


def state(scenario):
    return Journal(scenario.cli.home / "journal.db").run(scenario.id)


def statuses(status):
    return {task["id"]: task["status"] for task in status["tasks"]}


def faults(scenario):
    return [event["fault"] for event in scenario.events("step.failed")]


def with_workflow(scenario, act):
    async def connected():
        client = await connect_embedded(address)
        return await act(client.get_workflow_handle(scenario.id))

    address = Service(scenario.cli).address
    return asyncio.run(connected())


def test_pause_lets_the_turn_end_and_starts_no_other(scenario, model, gate):
    appends_around(gate, scenario)
    reply = HeldReply(model, turn=1)
    scenario.start(tasks=tasks("job", "next"), limits={"concurrency": 1})
    reply.reached()

    scenario.cli("pause", scenario.id, "--by", "Ada")
    reply.release()
    gate.open()
    status = scenario.wait(code=3)

    assert (status["status"], status["reason"]) == ("paused", "paused by Ada")
    assert [task["turns"] for task in status["tasks"]] == [2, 0]
    assert len(model.requests) == 2
    scenario.cli("resume", scenario.id)
    scenario.wait()
    assert scenario.delivered("log.txt") == "first\nbefore\nafter\n"
    assert [request.turn for request in model.of("coder", "job")] == [0, 1, 2]
    assert faults(scenario) == []


@pytest.mark.slow
def test_steer_reaches_a_queued_a_working_a_reviewing_and_a_shelved_task(scenario, model):
    def respond(request):
        if request.role == "reviewer":
            wait_for(lambda: request.brief != "reviewing" or reviewed, seconds=600)
            return ACCEPT
        if f"Mind {request.brief}." in request.text:
            if not any("steered" in result for result in request.results):
                return bash("echo steered | tee -a new.txt")
            return SUBMIT
        if request.brief == "shelved":
            return call("give_up", reason="Too hard.")
        return SUBMIT if request.turn else WRITE

    def steer(task):
        scenario.cli("steer", scenario.id, task, f"Mind {task}.")

    reviewed, ids = [], ("working", "queued", "reviewing", "shelved")
    model.respond = respond
    reply = HeldReply(model, turn=1)
    scenario.start(tasks=tasks(*ids), limits={"concurrency": 1})

    reply.reached()
    assert state(scenario).tasks["queued"].status == "queued"
    steer("queued"), steer("working")
    reply.release()
    wait_for(lambda: model.of("reviewer", "reviewing"), seconds=400)
    steer("reviewing")
    reviewed.append(True)
    assert statuses(scenario.wait(code=1))["shelved"] == "shelved"
    steer("shelved")
    scenario.wait()

    for id in ids:
        assert scenario.delivered("new.txt", id).count("steered") == 1
        assert f"Mind {id}." in model.of("reviewer", id)[-1].text
        assert model.of("coder", id)[-1].text.count(f"Mind {id}.") == 1
    assert "Mind queued." in model.of("coder", "queued")[0].text
    assert "Mind" not in model.of("coder", "working")[1].text
    assert "Mind working." in model.of("coder", "working")[2].text
    assert model.of("coder", "shelved")[1].turn == 1


def test_a_steer_survives_compaction(scenario, model):
    def respond(request):
        if request.role != "coder":
            return plays()(request)
        if model.of("summary"):
            return SUBMIT
        return bash(f"echo {request.turn} > new.txt; base64 /dev/urandom | head -c 9000")

    model.respond = respond
    reply = HeldReply(model, turn=0)
    scenario.start(limits={"context_tokens": 6_000})
    reply.reached()
    scenario.cli("steer", scenario.id, "job", "Use tabs.")
    reply.release()
    scenario.wait()

    *_, before, after = model.of("coder")
    assert before.turn and "Use tabs." in before.text
    assert after.turn == 0 and "<summary>" in after.text and "Use tabs." in after.text


@pytest.mark.slow
def test_add_and_drop_change_the_backlog_even_of_a_finished_run(scenario, model, gate):
    cli, quick = scenario.cli, model.respond
    appends_around(gate, scenario)
    slow = model.respond
    model.respond = lambda request: (slow if request.brief == "job" else quick)(request)
    scenario.start(tasks=tasks("job", "unwanted"), limits={"concurrency": 1})
    command = gate.reached()

    cli("add", scenario.id, "Tidy up")
    assert "already" in cli("add", scenario.id, "Again", "--id", "JOB", code=2).stderr
    cli("drop", scenario.id, "unwanted")
    cli("drop", scenario.id, "job")
    wait_until_gone(command)

    assert statuses(scenario.wait(code=1)) == {
        "job": "skipped",
        "unwanted": "skipped",
        "tidy-up": "done",
    }
    assert "nothing to drop" in cli("drop", scenario.id, "tidy-up", code=2).stderr
    gate.open()
    cli("add", scenario.id, "Tidy up")
    cli("retry", scenario.id, "job")
    ending = statuses(scenario.wait(code=1))
    assert (ending["tidy-up-2"], ending["job"]) == ("done", "done")
    assert scenario.delivered("log.txt") == "first\nbefore\nafter\n"
    assert not model.of("coder", "unwanted")


def test_a_task_dropped_while_it_waits_for_budget_stays_dropped(scenario):
    status = scenario.run(code=3, tasks=tasks("job", "unwanted"), budget={"turns": 1})
    assert set(statuses(status).values()) == {"waiting"}

    scenario.cli("drop", scenario.id, "unwanted")
    scenario.cli("top-up", scenario.id, "--turns", "20")

    assert statuses(scenario.wait(code=1)) == {"job": "done", "unwanted": "skipped"}


def test_stop_cuts_a_model_call_and_a_command_and_resume_doubles_no_edit(scenario, model, gate):
    appends_around(gate, scenario)
    reply = HeldReply(model, turn=1)
    scenario.start()
    reply.reached()

    scenario.cli("stop", scenario.id)
    assert scenario.wait(code=3)["status"] == "stopped"
    assert faults(scenario) == ["cut"]
    reply.release()
    scenario.cli("resume", scenario.id)
    command = gate.reached()
    scenario.cli("stop", scenario.id)
    wait_until_gone(command)
    gate.open()
    scenario.cli("resume", scenario.id)
    scenario.wait()

    assert scenario.delivered("log.txt") == "first\nbefore\nafter\n"
    assert faults(scenario) == ["cut", "cut"]
    assert [request.turn for request in model.of("coder")] == [0, 1, 1, 2]


def test_stop_all_cuts_every_run_while_the_temporal_server_is_dead(own_scenario, model, gate):
    first, cli = own_scenario, own_scenario.cli
    second = Scenario(cli, first.repo, model)
    for scenario in (first, second):
        appends_around(gate, scenario)
    first.start()
    commands = gate.reached()
    second.start()
    commands += gate.reached(but=commands)
    service = Service(cli)
    service.supervisor.suspend()  # So that the server stays dead.
    kill(service.server)

    stopped = cli.json("stop", "--all")
    wait_until_gone(commands)
    wait_for(lambda: faults(first) == faults(second) == ["cut"])

    assert {run["id"]: run["status"] for run in stopped} == dict.fromkeys(
        [first.id, second.id], "stopped"
    )
    service.supervisor.resume()
    gate.open()
    cli("resume", first.id)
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
        wait_for(lambda old=cancelled: with_workflow(scenario, execution)[0] != old)
        assert with_workflow(scenario, execution)[1] == "RUNNING"
        assert state(scenario).paused == "stopped by temporal workflow cancel"
        with_workflow(scenario, lambda workflow: workflow.signal("resume"))
    gate.reached()
    gate.open()

    assert with_workflow(scenario, lambda workflow: workflow.result())["status"] == "finished"
    assert scenario.delivered("log.txt") == "first\nbefore\nafter\n"


@pytest.mark.slow
def test_signals_are_heard_once_and_in_order_across_continue_as_new(scenario, model):
    scenario.run(code=3, budget={"turns": 1}, limits={"history_events": 20})
    messages = [f"Message {n}." for n in range(30)]

    async def send(workflow):
        executions = set()
        for n, message in enumerate(messages):
            for _ in range(2):
                await workflow.signal("steer", {"task": "job", "message": message, "key": str(n)})
            executions.add((await workflow.describe()).run_id)
            while n % 10 == 9 and len(state(scenario).tasks["job"].steering.messages) <= n:
                await asyncio.sleep(0.02)
        for _ in range(2):
            await workflow.signal("top_up", {"turns": 10, "key": "more"})
        await workflow.result()
        return executions

    assert len(with_workflow(scenario, send)) > 1

    run = state(scenario)
    assert list(run.tasks["job"].steering.messages) == messages
    assert run.top_ups == {"run": {"turns": 10}}
    assert len(scenario.events("word.ignored")) == len(messages) + 1
    assert all(message in model.of("coder")[-1].text for message in messages)


@pytest.mark.slow
def test_a_burst_of_huge_signals_does_not_wedge_the_run(own_scenario):
    scenario = own_scenario
    scenario.run(code=3, budget={"turns": 1})
    worker = Service(scenario.cli).worker

    async def send(workflow):
        worker.suspend()  # So that they all arrive together.
        for _ in range(5):
            await workflow.signal("steer", {"task": "job", "message": "夜" * 150_000})
        await workflow.signal("top_up", {"turns": 10})
        worker.resume()

    with_workflow(scenario, send)

    wait_for(lambda: state(scenario).finished, seconds=240)
    assert len(scenario.events("word.ignored")) == 5
