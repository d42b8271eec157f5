"""What a person can do to a run that is under way: pause, steer, add, drop and stop."""

import pytest

from tests.support.approvals import faults, statuses
from tests.support.cli import tasks, wait_for
from tests.support.model_server import ACCEPT, SUBMIT, bash, call, plays
from tests.support.processes import HeldReply, appends_around, wait_until_gone

WRITE = bash("echo new > new.txt")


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
    assert scenario.state().tasks["queued"].status == "queued"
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
