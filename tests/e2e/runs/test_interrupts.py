"""What a person can do to a run that is under way: pause, steer, add, drop and stop."""

import asyncio

import pytest

from nightcrew.journal.store import Journal
from nightcrew.service.client import connect_embedded
from tests.support.cli import Night, tasks, wait_for
from tests.support.model_server import ACCEPT, SUBMIT, bash, call, plays
from tests.support.processes import Gate, HeldReply, Service, kill, wait_until_gone

pytestmark = pytest.mark.timeout(900)

WRITE = bash("echo new > new.txt")


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gates", "tool")
    yield gate
    gate.open()


def appends_around(gate, night):
    """A task whose second command waits halfway, and would show if it took effect twice."""
    night.model.respond = plays(
        bash("echo first >> log.txt"),
        bash(f"echo before >> log.txt; {gate.command}; echo after >> log.txt"),
        SUBMIT,
    )
    night.configure(sandbox={"read": [str(night.repo.path.parent / "gates")]})


def state(night):
    return Journal(night.crew.home / "journal.db").run(night.id)


def statuses(status):
    return {task["id"]: task["status"] for task in status["tasks"]}


def faults(night):
    return [event["fault"] for event in night.events("step.failed")]


def with_workflow(night, act):
    async def connected():
        client = await connect_embedded(address)
        return await act(client.get_workflow_handle(night.id))

    address = Service(night.crew).address
    return asyncio.run(connected())


def test_pause_lets_the_turn_end_and_starts_no_other(night, model, gate):
    appends_around(gate, night)
    reply = HeldReply(model, turn=1)
    night.start(tasks=tasks("job", "next"), limits={"concurrency": 1})
    reply.reached()

    night.crew("pause", night.id, "--by", "Ada")
    reply.release()
    gate.open()
    status = night.wait(code=3)

    assert (status["status"], status["reason"]) == ("paused", "paused by Ada")
    assert [task["turns"] for task in status["tasks"]] == [2, 0]
    assert len(model.requests) == 2
    night.crew("resume", night.id)
    night.wait()
    assert night.delivered("log.txt") == "first\nbefore\nafter\n"
    assert [request.turn for request in model.of("coder", "job")] == [0, 1, 2]
    assert faults(night) == []


@pytest.mark.slow
def test_steer_reaches_a_queued_a_working_a_reviewing_and_a_shelved_task(night, model):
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
        night.crew("steer", night.id, task, f"Mind {task}.")

    reviewed, ids = [], ("working", "queued", "reviewing", "shelved")
    model.respond = respond
    reply = HeldReply(model, turn=1)
    night.start(tasks=tasks(*ids), limits={"concurrency": 1})

    reply.reached()
    assert state(night).tasks["queued"].status == "queued"
    steer("queued"), steer("working")
    reply.release()
    wait_for(lambda: model.of("reviewer", "reviewing"), seconds=400)
    steer("reviewing")
    reviewed.append(True)
    assert statuses(night.wait(code=1))["shelved"] == "shelved"
    steer("shelved")
    night.wait()

    for id in ids:
        assert night.delivered("new.txt", id).count("steered") == 1
        assert f"Mind {id}." in model.of("reviewer", id)[-1].text
        assert model.of("coder", id)[-1].text.count(f"Mind {id}.") == 1
    assert "Mind queued." in model.of("coder", "queued")[0].text
    assert "Mind" not in model.of("coder", "working")[1].text
    assert "Mind working." in model.of("coder", "working")[2].text
    assert model.of("coder", "shelved")[1].turn == 1


def test_a_steer_survives_compaction(night, model):
    def respond(request):
        if request.role != "coder":
            return plays()(request)
        if model.of("summary"):
            return SUBMIT
        return bash(f"echo {request.turn} > new.txt; base64 /dev/urandom | head -c 9000")

    model.respond = respond
    reply = HeldReply(model, turn=0)
    night.start(limits={"context_tokens": 6_000})
    reply.reached()
    night.crew("steer", night.id, "job", "Use tabs.")
    reply.release()
    night.wait()

    *_, before, after = model.of("coder")
    assert before.turn and "Use tabs." in before.text
    assert after.turn == 0 and "<summary>" in after.text and "Use tabs." in after.text


@pytest.mark.slow
def test_add_and_drop_change_the_backlog_even_of_a_finished_run(night, model, gate):
    crew, quick = night.crew, model.respond
    appends_around(gate, night)
    slow = model.respond
    model.respond = lambda request: (slow if request.brief == "job" else quick)(request)
    night.start(tasks=tasks("job", "unwanted"), limits={"concurrency": 1})
    command = gate.reached()

    crew("add", night.id, "Tidy up")
    assert "already" in crew("add", night.id, "Again", "--id", "JOB", code=2).stderr
    crew("drop", night.id, "unwanted")
    crew("drop", night.id, "job")
    wait_until_gone(command)

    assert statuses(night.wait(code=1)) == {
        "job": "skipped",
        "unwanted": "skipped",
        "tidy-up": "done",
    }
    assert "nothing to drop" in crew("drop", night.id, "tidy-up", code=2).stderr
    gate.open()
    crew("add", night.id, "Tidy up")
    crew("retry", night.id, "job")
    ending = statuses(night.wait(code=1))
    assert (ending["tidy-up-2"], ending["job"]) == ("done", "done")
    assert night.delivered("log.txt") == "first\nbefore\nafter\n"
    assert not model.of("coder", "unwanted")


def test_a_task_dropped_while_it_waits_for_budget_stays_dropped(night):
    status = night.run(code=3, tasks=tasks("job", "unwanted"), budget={"turns": 1})
    assert set(statuses(status).values()) == {"waiting"}

    night.crew("drop", night.id, "unwanted")
    night.crew("top-up", night.id, "--turns", "20")

    assert statuses(night.wait(code=1)) == {"job": "done", "unwanted": "skipped"}


def test_stop_cuts_a_model_call_and_a_command_and_resume_doubles_no_edit(night, model, gate):
    appends_around(gate, night)
    reply = HeldReply(model, turn=1)
    night.start()
    reply.reached()

    night.crew("stop", night.id)
    assert night.wait(code=3)["status"] == "stopped"
    assert faults(night) == ["cut"]
    reply.release()
    night.crew("resume", night.id)
    command = gate.reached()
    night.crew("stop", night.id)
    wait_until_gone(command)
    gate.open()
    night.crew("resume", night.id)
    night.wait()

    assert night.delivered("log.txt") == "first\nbefore\nafter\n"
    assert faults(night) == ["cut", "cut"]
    assert [request.turn for request in model.of("coder")] == [0, 1, 1, 2]


def test_stop_all_cuts_every_run_while_the_temporal_server_is_dead(own_night, model, gate):
    first, crew = own_night, own_night.crew
    second = Night(crew, first.repo, model)
    for night in (first, second):
        appends_around(gate, night)
    first.start()
    commands = gate.reached()
    second.start()
    commands += gate.reached(but=commands)
    service = Service(crew)
    service.supervisor.suspend()  # So that the server stays dead.
    kill(service.server)

    stopped = crew.json("stop", "--all")
    wait_until_gone(commands)
    wait_for(lambda: faults(first) == faults(second) == ["cut"])

    assert {run["id"]: run["status"] for run in stopped} == dict.fromkeys(
        [first.id, second.id], "stopped"
    )
    service.supervisor.resume()
    gate.open()
    crew("resume", first.id)
    first.wait()
    assert first.delivered("log.txt") == "first\nbefore\nafter\n"
    assert second.status()["status"] == "stopped"


@pytest.mark.slow
def test_cancelling_the_workflow_stops_the_run_each_time_and_leaves_it_open(night, gate):
    appends_around(gate, night)
    night.start()

    async def execution(workflow):
        described = await workflow.describe()
        return described.run_id, described.status.name

    for _ in range(2):
        command = gate.reached()
        cancelled, _ = with_workflow(night, execution)
        assert night.crew.temporal("workflow", "cancel", "-w", night.id).returncode == 0
        wait_until_gone(command)
        wait_for(lambda old=cancelled: with_workflow(night, execution)[0] != old)
        assert with_workflow(night, execution)[1] == "RUNNING"
        assert state(night).paused == "stopped by temporal workflow cancel"
        with_workflow(night, lambda workflow: workflow.signal("resume"))
    gate.reached()
    gate.open()

    assert with_workflow(night, lambda workflow: workflow.result())["status"] == "finished"
    assert night.delivered("log.txt") == "first\nbefore\nafter\n"


@pytest.mark.slow
def test_signals_are_heard_once_and_in_order_across_continue_as_new(night, model):
    night.run(code=3, budget={"turns": 1}, limits={"history_events": 20})
    messages = [f"Message {n}." for n in range(30)]

    async def send(workflow):
        executions = set()
        for n, message in enumerate(messages):
            for _ in range(2):
                await workflow.signal("steer", {"task": "job", "message": message, "key": str(n)})
            executions.add((await workflow.describe()).run_id)
            while n % 10 == 9 and len(state(night).tasks["job"].steering) <= n:
                await asyncio.sleep(0.02)
        for _ in range(2):
            await workflow.signal("top_up", {"turns": 10, "key": "more"})
        await workflow.result()
        return executions

    assert len(with_workflow(night, send)) > 1

    run = state(night)
    assert list(run.tasks["job"].steering) == messages
    assert run.top_ups == {"run": {"turns": 10}}
    assert len(night.events("word.ignored")) == len(messages) + 1
    assert all(message in model.of("coder")[-1].text for message in messages)


@pytest.mark.slow
def test_a_burst_of_huge_signals_does_not_wedge_the_run(own_night):
    night = own_night
    night.run(code=3, budget={"turns": 1})
    worker = Service(night.crew).worker

    async def send(workflow):
        worker.suspend()  # So that they all arrive together.
        for _ in range(5):
            await workflow.signal("steer", {"task": "job", "message": "夜" * 150_000})
        await workflow.signal("top_up", {"turns": 10})
        worker.resume()

    with_workflow(night, send)

    wait_for(lambda: state(night).finished, seconds=240)
    assert len(night.events("word.ignored")) == 5
