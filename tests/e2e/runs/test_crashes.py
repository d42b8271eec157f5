"""kill -9 at the worst moments: the files are those of a quiet night, and nothing is done twice."""

import json
import random
import shutil
from collections import Counter

import pytest

from nightcrew.journal.store import Journal
from tests.support.cli import Night, tasks, wait_for
from tests.support.model_server import SUBMIT, bash, plays
from tests.support.processes import (
    Gate,
    HeldReply,
    Service,
    alive,
    kill,
    running,
    wait_until_gone,
)

pytestmark = pytest.mark.timeout(600)

LINES = "first\nbefore\nafter\nlast\n"
ONCE_EACH = {0: 1, 1: 1, 2: 1, 3: 1}


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gates", "tool")
    yield gate
    gate.open()


@pytest.fixture
def night(own_night, gate, tmp_path):
    """A task whose every command would show if it took effect twice. The second one waits."""
    own_night.model.respond = plays(
        bash("echo first >> log.txt; printf '\\0\\377' >> data; chmod +x data; ln -s data link"),
        bash(f"echo before >> log.txt; mv app.py moved.py; {gate.command}; echo after >> log.txt"),
        bash("echo last >> log.txt"),
        SUBMIT,
    )
    own_night.configure(sandbox={"read": [str(tmp_path / "gates")]})
    return own_night


def calls(model):
    """How often the model was asked for each of the coder's turns."""
    return Counter(request.turn for request in model.of("coder"))


def lost_steps(night):
    does = {event["attempt"]: event["does"] for event in night.events("step.started")}
    return [does[e["attempt"]] for e in night.events("step.failed") if e["fault"] == "lost"]


def tree(night):
    return night.repo.git("ls-tree", "-r", night.branch())


def assert_each_edit_was_made_once(night):
    assert night.delivered("log.txt") == LINES
    assert night.delivered("data") == "\0\udcff"
    assert night.repo.files(night.branch()) == ["data", "link", "log.txt", "moved.py"]
    assert night.repo.git("rev-list", "--count", f"main..{night.branch()}") == "1\n"
    assert "100755" in tree(night)


@pytest.mark.slow
def test_the_worker_dies_in_a_model_call_a_tool_call_and_a_test_run(night, model, gate, tmp_path):
    tests = Gate(tmp_path / "gates", "tests")
    night.configure(test=f'mkdir ran && if [ "$(git status -s)" ]; then {tests.command}; fi')
    quiet = Night(night.crew, night.repo, model)
    gate.open(), tests.open()
    quiet.run(**night.settings)
    gate.close(), tests.close()
    model.requests.clear()
    reply = HeldReply(model, turn=1)

    night.start()
    reply.reached()
    kill(Service(night.crew).worker)
    reply.release()
    for step in (gate, tests):
        orphans = step.reached()
        kill(Service(night.crew).worker)
        wait_until_gone(orphans)
        step.open()
    night.wait()

    assert tree(night) == tree(quiet)
    assert_each_edit_was_made_once(night)
    assert lost_steps(night) == ["model", "tool", "test"]
    assert calls(model) == ONCE_EACH | {1: 2}
    assert len(model.of("reviewer")) == 1
    assert not gate.processes() + tests.processes()


@pytest.mark.slow
def test_the_server_dies_and_a_reply_that_it_never_heard_of_is_not_bought_again(night, model, gate):
    reply = HeldReply(model, turn=2)
    night.start()
    gate.reached()
    first = Service(night.crew)
    kill(first.server)
    gate.open()
    reply.reached()

    second = Service(night.crew)
    assert (second.worker, second.address) == (first.worker, first.address)
    second.supervisor.suspend()  # So that the server stays dead while the reply comes in.
    kill(second.server)
    reply.release()
    wait_for(lambda: len(night.events("model.replied")) == 3)
    kill(second.worker)
    second.supervisor.resume()
    night.wait()

    assert_each_edit_was_made_once(night)
    assert calls(model) == ONCE_EACH
    assert "model" not in lost_steps(night)


def test_everything_dies_at_once_and_the_same_command_finishes_the_run(night, model, gate):
    with running(night.crew, "run", "--config", night.config, "--id", night.id) as command:
        orphans = gate.reached()
        service = Service(night.crew)
        command.kill()
        kill(*service.processes)
    wait_until_gone(orphans)
    gate.open()

    night.run()

    assert_each_edit_was_made_once(night)
    assert lost_steps(night) == ["tool"]
    assert calls(model) == ONCE_EACH


@pytest.mark.slow
def test_a_command_that_follows_replaces_a_dead_supervisor_and_its_orphans(night, model, gate):
    args = ("run", "--config", night.config, "--id", night.id, "--json")
    with running(night.crew, *args) as command:
        orphans = gate.reached()
        service = Service(night.crew)
        kill(service.supervisor)
        wait_until_gone([*service.processes, *orphans])
        gate.open()
        assert json.loads(command.communicate()[0])["status"] == "finished"

    assert_each_edit_was_made_once(night)
    assert calls(model) == ONCE_EACH


def test_a_run_finishes_from_the_journal_alone(night, model, gate):
    night.start()
    orphans = gate.reached()
    kill(*Service(night.crew).processes)
    wait_until_gone(orphans)
    for folder in ("temporal", "workspaces", "mirrors", "service", "logs"):
        shutil.rmtree(night.crew.home / folder)
    gate.open()

    night.crew("run", "--id", night.id)

    assert_each_edit_was_made_once(night)
    assert calls(model) == ONCE_EACH


@pytest.mark.slow
def test_a_frozen_workers_shell_cannot_touch_the_work_of_the_one_that_took_over(night, model, gate):
    reply = HeldReply(model, turn=2)
    night.start()
    ghost = gate.reached()
    frozen = Service(night.crew).worker
    frozen.suspend()

    with running(night.crew, "worker"):
        gate.reached(but=ghost)
        assert any(map(alive, ghost))
        gate.open()
        wait_for(lambda: not gate.processes())
        wait_for(lambda: len(night.events("tool.finished")) == 2)
        frozen.resume()
        reply.reached()
        wait_until_gone(ghost)
        reply.release()
        night.wait()

    assert_each_edit_was_made_once(night)
    assert lost_steps(night) == ["tool"]
    assert len(night.events("tool.finished")) == 5
    assert calls(model) == ONCE_EACH


@pytest.mark.slow
def test_a_step_that_keeps_killing_the_worker_is_shelved_and_the_next_task_runs(night, model, gate):
    deadly, harmless = model.respond, plays(bash("echo new > new.txt"), SUBMIT)
    model.respond = lambda request: (deadly if request.brief == "job" else harmless)(request)
    night.start(
        tasks=tasks("job", "next"),
        limits={"concurrency": 1},
        retry={"crashes": 2},
        sandbox={"kind": "none"},  # Here no namespace ends the orphans, and they must still go.
    )

    for _ in range(2):
        orphans = gate.reached()
        kill(Service(night.crew).worker)
        wait_until_gone(orphans)
    shelved, done = night.wait(code=1)["tasks"]

    assert (shelved["status"], done["status"]) == ("shelved", "done")
    assert "retry.crashes" in shelved["reason"]
    gate.open()
    night.crew("retry", night.id, "job")
    night.wait()
    assert_each_edit_was_made_once(night)


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("seed", [1, 2])
def test_kills_all_through_the_night_double_nothing(own_night, model, seed):
    night, luck, ids = own_night, random.Random(seed), ("one", "two", "three")
    appends = (bash(f"echo {n} >> log.txt; git add -A; git commit -qm {n}") for n in range(4))
    model.respond = plays(*appends, SUBMIT)
    night.start(tasks=tasks(*ids), setup="echo made >> built.txt", retry={"crashes": 100})
    journal = Journal(night.crew.home / "journal.db")

    while not journal.run(night.id).finished:
        service = Service(night.crew)
        goal = journal.run(night.id).seq + luck.randint(2, 16)
        wait_for(lambda goal=goal: (run := journal.run(night.id)).seq >= goal or run.finished)
        kill(*luck.choice([[service.worker]] * 3 + [[service.server], service.processes]))
    night.wait()

    assert lost_steps(night)
    for id in ids:
        assert night.delivered("log.txt", id) == "0\n1\n2\n3\n"
        assert night.repo.files(night.branch(id)) == ["app.py", "log.txt"]
        assert night.repo.git("rev-list", "--count", f"main..{night.branch(id)}") == "1\n"
    answered = set()
    for event in night.events():
        step = (event.get("task"), event.get("step"))
        assert not (event["kind"] == "model.sent" and step in answered)
        answered |= {step} if event["kind"] == "model.replied" else set()
    assert len(model.requests) <= len(night.events("model.sent"))
