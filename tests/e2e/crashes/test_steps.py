"""kill -9 at the worst moments: the files are those of a quiet run, and nothing is done twice."""

import json
import random
import shutil
from collections import Counter

import pytest

from nightcrew.journal.store import Journal
from tests.support.cli import Scenario, tasks, wait_for
from tests.support.model_server import SUBMIT, bash, plays
from tests.support.processes import (
    Gate,
    HeldReply,
    alive,
    kill,
    running,
    suspended,
    wait_until_gone,
)
from tests.support.service import Service
from tests.support.tester import TESTED, team

pytestmark = pytest.mark.timeout(600)

LINES = "first\nbefore\nafter\nlast\n"
ONCE_EACH = {0: 1, 1: 1, 2: 1, 3: 1}


def script(scenario, gate):
    """A task whose every command would show if it took effect twice. The second one waits."""
    scenario.model.respond = plays(
        bash("echo first >> log.txt; printf '\\0\\377' >> data; chmod +x data; ln -s data link"),
        bash(f"echo before >> log.txt; mv app.py moved.py; {gate.command}; echo after >> log.txt"),
        bash("echo last >> log.txt"),
        SUBMIT,
    )
    scenario.configure(sandbox={"read": [str(gate.folder)]})
    return scenario


def calls(model):
    """How often the model was asked for each of the coder's turns."""
    return Counter(request.turn for request in model.of("coder"))


def lost_steps(scenario):
    does = {event["attempt"]: event["does"] for event in scenario.events("step.started")}
    return [does[e["attempt"]] for e in scenario.events("step.failed") if e["fault"] == "lost"]


def tree(scenario):
    return scenario.repo.git("ls-tree", "-r", scenario.branch())


def assert_each_edit_was_made_once(scenario):
    assert scenario.delivered("log.txt") == LINES
    assert scenario.delivered("data") == "\0\udcff"
    assert scenario.repo.files(scenario.branch()) == ["data", "link", "log.txt", "moved.py"]
    assert scenario.repo.git("rev-list", "--count", f"main..{scenario.branch()}") == "1\n"
    assert "100755" in tree(scenario)


def test_the_worker_dies_in_a_model_call_a_tool_call_and_a_test_run(
    own_scenario, workers, model, gate, tmp_path
):
    scenario = script(own_scenario, gate)
    workers.start()
    tests = Gate(tmp_path / "gates", "tests")
    scenario.configure(test=f'mkdir ran && if [ "$(git status -s)" ]; then {tests.command}; fi')
    quiet = Scenario(scenario.cli, scenario.repo, model)
    gate.open(), tests.open()
    quiet.run(**scenario.settings)
    gate.close(), tests.close()
    model.requests.clear()
    reply = HeldReply(model, turn=1)

    scenario.start()
    reply.reached()
    workers.crash()
    reply.release()
    for step in (gate, tests):
        orphans = step.reached()
        workers.crash()
        wait_until_gone(orphans)
        step.open()
    scenario.wait()

    assert tree(scenario) == tree(quiet)
    assert_each_edit_was_made_once(scenario)
    assert lost_steps(scenario) == ["model", "tool", "test"]
    assert calls(model) == ONCE_EACH | {1: 2}
    assert len(model.of("reviewer")) == 1
    assert not gate.processes() + tests.processes()


@pytest.mark.slow
def test_the_server_dies_and_a_reply_that_it_never_learnt_of_is_not_bought_again(
    scenario, model, gate
):
    script(scenario, gate)
    reply = HeldReply(model, turn=2)
    scenario.start()
    gate.reached()
    first = Service(scenario.cli)
    kill(first.server)
    gate.open()
    reply.reached()

    second = Service(scenario.cli)
    assert (second.worker, second.address) == (first.worker, first.address)
    with suspended(second.supervisor):  # So that the server stays dead while the reply comes in.
        kill(second.server)
        reply.release()
        wait_for(lambda: len(scenario.events("model.replied")) == 3)
        kill(second.worker)
    scenario.wait()

    assert_each_edit_was_made_once(scenario)
    assert calls(model) == ONCE_EACH
    assert "model" not in lost_steps(scenario)


def test_everything_dies_at_once_and_the_same_command_finishes_the_run(scenario, model, gate):
    script(scenario, gate)
    with running(scenario.cli, "run", "--config", scenario.config, "--id", scenario.id) as command:
        orphans = gate.reached()
        service = Service(scenario.cli)
        command.kill()
        kill(*service.processes)
    wait_until_gone(orphans)
    gate.open()

    scenario.run()

    assert_each_edit_was_made_once(scenario)
    assert lost_steps(scenario) == ["tool"]
    assert calls(model) == ONCE_EACH


@pytest.mark.slow
def test_a_command_that_follows_replaces_a_dead_supervisor_and_its_orphans(scenario, model, gate):
    script(scenario, gate)
    args = ("run", "--config", scenario.config, "--id", scenario.id, "--json")
    with running(scenario.cli, *args) as command:
        orphans = gate.reached()
        service = Service(scenario.cli)
        kill(service.supervisor)
        wait_until_gone([*service.processes, *orphans])
        gate.open()
        assert json.loads(command.communicate()[0])["status"] == "finished"

    assert_each_edit_was_made_once(scenario)
    assert calls(model) == ONCE_EACH


@pytest.mark.slow
def test_a_run_finishes_from_the_journal_alone(own_scenario, model, gate):
    scenario = script(own_scenario, gate)
    scenario.start()
    orphans = gate.reached()
    kill(*Service(scenario.cli).processes)
    wait_until_gone(orphans)
    for folder in ("temporal", "workspaces", "mirrors", "service", "logs"):
        shutil.rmtree(scenario.cli.home / folder)
    gate.open()

    scenario.cli("run", "--id", scenario.id)

    assert_each_edit_was_made_once(scenario)
    assert calls(model) == ONCE_EACH


@pytest.mark.slow
def test_a_frozen_workers_shell_cannot_touch_the_work_of_the_one_that_took_over(
    own_scenario, workers, model, gate
):
    scenario = script(own_scenario, gate)
    frozen = workers.start()
    reply = HeldReply(model, turn=2)
    scenario.start()
    ghost = gate.reached()
    frozen.suspend()

    workers.start()
    gate.reached(but=ghost)
    assert any(map(alive, ghost))
    gate.open()
    wait_for(lambda: not gate.processes())
    wait_for(lambda: len(scenario.events("tool.finished")) == 2)
    frozen.resume()
    reply.reached()
    wait_until_gone(ghost)
    reply.release()
    scenario.wait()

    assert_each_edit_was_made_once(scenario)
    assert lost_steps(scenario) == ["tool"]
    assert len(scenario.events("tool.finished")) == 5
    assert calls(model) == ONCE_EACH


@pytest.mark.slow
def test_a_step_that_keeps_killing_the_worker_is_shelved_and_the_next_task_runs(
    own_scenario, workers, model, gate
):
    scenario = script(own_scenario, gate)
    workers.start()
    deadly, harmless = model.respond, plays(bash("echo new > new.txt"), SUBMIT)
    model.respond = lambda request: (deadly if request.brief == "job" else harmless)(request)
    scenario.start(
        tasks=tasks("job", "next"),
        limits={"concurrency": 1},
        retry={"crashes": 2},
        sandbox={"kind": "none"},  # Here no namespace ends the orphans, and they must still go.
    )

    for _ in range(2):
        orphans = gate.reached()
        workers.crash()
        wait_until_gone(orphans)
    shelved, done = scenario.wait(code=1)["tasks"]

    assert (shelved["status"], done["status"]) == ("shelved", "done")
    assert "retry.crashes" in shelved["reason"]
    gate.open()
    scenario.cli("retry", scenario.id, "job")
    scenario.wait()
    assert_each_edit_was_made_once(scenario)


@pytest.mark.slow
@pytest.mark.timeout(3600)
@pytest.mark.parametrize("seed", [1, 2])
def test_kills_all_through_a_run_double_nothing(own_scenario, model, seed):
    scenario, luck, ids = own_scenario, random.Random(seed), ("one", "two", "three")
    appends = (bash(f"echo {n} >> log.txt; git add -A; git commit -qm {n}") for n in range(4))
    model.respond = plays(*appends, SUBMIT)
    scenario.start(tasks=tasks(*ids), setup="echo made >> built.txt", retry={"crashes": 100})
    journal = Journal(scenario.cli.home / "journal.db")

    while not journal.run(scenario.id).finished:
        service = Service(scenario.cli)
        goal = journal.run(scenario.id).seq + luck.randint(2, 16)
        wait_for(lambda goal=goal: (run := journal.run(scenario.id)).seq >= goal or run.finished)
        kill(*luck.choice([[service.worker]] * 3 + [[service.server], service.processes]))
    scenario.wait()

    assert lost_steps(scenario)
    for id in ids:
        assert scenario.delivered("log.txt", id) == "0\n1\n2\n3\n"
        assert scenario.repo.files(scenario.branch(id)) == ["app.py", "log.txt"]
        assert scenario.repo.git("rev-list", "--count", f"main..{scenario.branch(id)}") == "1\n"
    answered = set()
    for event in scenario.events():
        step = (event.get("task"), event.get("step"))
        assert not (event["kind"] == "model.sent" and step in answered)
        answered |= {step} if event["kind"] == "model.replied" else set()
    assert len(model.requests) <= len(scenario.events("model.sent"))


@pytest.mark.parametrize("held", ["coder", "tester", "both"])
@pytest.mark.slow
def test_kill_9_of_either_gives_the_same_merge(own_scenario, workers, tmp_path, held):
    scenario, gates = (
        own_scenario,
        {role: Gate(tmp_path / "gates", role) for role in ("coder", "tester")},
    )
    coder = bash(f"echo 'OTHER = 2' >> app.py; {gates['coder'].command}")
    tester = bash(f"echo 'grep -q 2 app.py' >> test_two.sh; {gates['tester'].command}")
    team(scenario, {"job": ([coder, SUBMIT], [tester, TESTED])})
    workers.start()
    scenario.start(sandbox={"read": [str(tmp_path / "gates")]})
    for role, gate in gates.items():
        gate.reached()
        if held not in (role, "both"):
            gate.open()
            wait_for(lambda: scenario.events("change.submitted"))

    workers.crash()
    for gate in gates.values():
        gate.open()
    scenario.wait()

    assert len(scenario.events("step.failed")) >= (2 if held == "both" else 1)
    assert scenario.delivered("app.py") == "VALUE = 1\nOTHER = 2\n"
    assert scenario.delivered("test_two.sh") == "grep -q 2 app.py\n"
