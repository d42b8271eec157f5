"""Workers with homes of their own, which share only a Temporal server and a Postgres journal."""

import asyncio
import shutil
from collections import Counter
from contextlib import ExitStack, suppress

import pytest

from nightcrew.core.errors import JournalAway
from nightcrew.host.files import remove_tree
from tests.support import databases
from tests.support.cli import Scenario, tasks, wait_for
from tests.support.databases import PASSWORD
from tests.support.fleet import Fleet, Member
from tests.support.model_server import ACCEPT, SUBMIT, bash, plays
from tests.support.processes import Gate, HeldReply, kill
from tests.support.service import Service, histories_of


@pytest.fixture
def fleet(cli, tmp_path):
    with ExitStack() as stack:
        yield Fleet(tmp_path, Service(cli).address, stack)


@pytest.fixture
def scenario(fleet, repo, model):
    return Scenario(fleet.laptop, repo, model)


@pytest.mark.parametrize("count", [2, pytest.param(20, marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_host_is_killed_and_its_home_deleted_and_every_task_finishes(
    fleet, scenario, tmp_path, count
):
    names, gate = [f"t{n}" for n in range(count)], Gate(tmp_path / "gates", "go")
    hook = scenario.repo.path / ".git/hooks/post-receive"
    hook.write_text(f"#!/bin/sh\nenv > {tmp_path}/hook.env\n")
    hook.chmod(0o755)

    def respond(request):
        name = request.brief
        commands = [f"echo one >> {name}; env", f"echo two >> {name}; {gate.command}"]
        turns = [*map(bash, commands), bash(f"echo three >> {name}"), SUBMIT]
        return turns[request.turn] if request.role == "coder" else ACCEPT

    scenario.model.respond = respond
    hosts = [fleet.start(fleet.member(name)) for name in "ab"]
    fleet.ready(*hosts)
    at_once = min(count, 8)
    limits = {"concurrency": at_once, "requests_per_minute": 10_000}
    scenario.start(tasks=tasks(*names), sandbox={"read": [str(tmp_path / "gates")]}, limits=limits)

    def at_the_gate():
        files = tmp_path.glob("[ab]/workspaces/*/*/coder/*/files/t*")
        return sum(file.read_text() == "one\ntwo\n" for file in files) == at_once

    wait_for(at_the_gate, seconds=200)
    before = fleet.places()
    for host in hosts:
        assert host.workspaces() == {task for task in before if before[task] == host.name}
    survivor, victim = sorted(hosts, key=lambda host: len(host.workspaces()))
    kill(victim.worker)
    remove_tree(victim.home)
    with databases.outage(fleet.url):
        gate.open()
    status = scenario.wait()

    assert [task["status"] for task in status["tasks"]] == ["done"] * count
    for name in names:
        assert scenario.repo.files(scenario.branch(name)) == ["app.py", name]
        assert scenario.delivered(name, name) == "one\ntwo\nthree\n"
    assert set(fleet.places().values()) == {survivor.name}
    moved = {event["task"] for event in scenario.events("step.failed") if event["fault"] == "lost"}
    assert moved == {task for task in before if before[task] != survivor.name}
    assert set(Counter((r.brief, r.role, r.turn) for r in scenario.model.requests).values()) == {1}
    wait_for(lambda: not any(survivor.home.glob("workspaces/*")))
    said = [survivor.log, victim.log, tmp_path / "hook.env"]
    said = [*(file.read_text() for file in said), *(r.text for r in scenario.model.requests)]
    assert not any(PASSWORD in text for text in [*said, str(scenario.events())])
    assert not any(tmp_path.glob("*/journal.db"))


@pytest.mark.slow
def test_sigterm_in_mid_step_leaves_a_hosts_tasks_to_any_other(fleet, scenario, tmp_path):
    """One step is cancelled, and the other ends during the shutdown."""
    gate = Gate(tmp_path / "gates", "go")
    quick = plays(bash("echo once >> f"), SUBMIT)
    slow = plays(bash(f"echo once >> f; {gate.command}"), SUBMIT)
    scenario.model.respond = lambda request: (slow if request.brief == "slow" else quick)(request)
    held = HeldReply(scenario.model, turn=1)
    leaving = fleet.start(fleet.member("leaving"))
    scenario.start(tasks=tasks("slow", "quick"), sandbox={"read": [str(tmp_path / "gates")]})
    gate.reached()
    held.reached()
    assert fleet.places() == {"slow": leaving.name, "quick": leaving.name}

    leaving.worker.terminate()
    wait_for(lambda: "Shutting down" in leaving.log.read_text())
    held.release()
    wait_for(lambda: "Shut down" in leaving.log.read_text())

    assert fleet.places() == {}
    gate.open()
    other = fleet.start(fleet.member("other"))
    scenario.wait()
    assert fleet.places() == {"slow": other.name, "quick": other.name}
    assert {event["fault"] for event in scenario.events("step.failed")} == {"cut"}
    assert [scenario.delivered("f", task) for task in ("slow", "quick")] == ["once\n", "once\n"]
    _, histories = asyncio.run(histories_of(fleet.laptop.env["TEMPORAL_ADDRESS"], scenario.id))
    # A step that was sent to the host that left would time out there before another took it.
    assert not any("ACTIVITY_TASK_TIMED_OUT" in history.to_json() for history in histories)


@pytest.mark.slow
def test_rework_returns_to_its_host_and_the_run_is_cleared_from_every_host(fleet, scenario):
    hosts = [fleet.start(fleet.member(name)) for name in "ab"]
    fleet.ready(*hosts)
    names = [f"t{n}" for n in range(6)]
    turns = [bash("echo x >> $RANDOM.txt"), SUBMIT]
    scenario.model.respond = lambda r: turns[r.turn % 2] if r.role == "coder" else ACCEPT
    scenario.run(code=3, tasks=tasks(*names), deliver="merge", limits={"concurrency": 6})
    before = fleet.places()

    for request in scenario.status()["requests"]:
        scenario.cli("reject", request["id"], "--reason", "More.")
    status = scenario.wait(code=3)

    assert {task["turns"] for task in status["tasks"]} == {6}
    assert fleet.places() == before
    for host in hosts:
        assert host.workspaces() == {task for task in before if before[task] == host.name}
    for request in status["requests"]:
        scenario.cli("reject", request["id"], "--reason", "No.", "--final")
    scenario.wait(code=1)
    wait_for(lambda: not any(any(host.home.glob("workspaces/*")) for host in hosts))


@pytest.mark.slow
@pytest.mark.linux
def test_a_host_that_lacks_the_repository_leaves_its_tasks_to_one_that_has_it(fleet, scenario):
    hide = f'mount -t tmpfs none {scenario.repo.path.parent}/inner && exec "$@"'
    inner = scenario.repo.path.parent / "inner"
    scenario.repo.path = shutil.move(scenario.repo.path, inner / "repo")
    apart = ("unshare", "--map-root-user", "--mount", "sh", "-c", hide, "-")
    fleet.ready(blind := fleet.start(fleet.member("blind"), *apart))

    scenario.start(repo=str(scenario.repo.path))
    wait_for(lambda: "has no folder" in blind.log.read_text())
    sighted = fleet.start(fleet.member("sighted"))
    scenario.wait()

    assert scenario.delivered("new.txt") == "new\n"
    assert fleet.places() == {"job": sighted.name}


@pytest.mark.slow
@pytest.mark.linux
def test_an_effect_that_may_be_running_on_another_host_is_never_started_again(
    fleet, scenario, tmp_path
):
    gate, world = Gate(tmp_path / "gates", "deploy"), tmp_path / "world"
    run = f"echo start >> {world}; {gate.command}; echo end >> {world}"
    effect = {"name": "deploy", "run": run, "query": f"grep -q end {world}"}
    first = fleet.start(fleet.member("first"))
    scenario.start(deliver="merge", effects=[effect], timeouts={"effect": "45s"})
    for _ in ("merge", "effect"):
        scenario.cli("approve", scenario.wait(code=3)["requests"][0]["id"])
    gate.reached()

    first.worker.suspend()
    # Its own process ids, so that it cannot see the command any more than another machine could.
    apart = ("unshare", "--map-root-user", "--pid", "--kill-child", "--mount-proc")
    fleet.start(fleet.member("second"), *apart)
    [request] = scenario.wait(code=3)["requests"]

    assert request["kind"] == "in-doubt"
    gate.open()
    wait_for(lambda: "end" in world.read_text())
    first.worker.resume()
    wait_for(lambda: scenario.status()["status"] == "finished")
    assert world.read_text() == "start\nend\n"


@pytest.mark.slow
def test_the_embedded_service_on_postgres_loses_nothing_to_a_cut_commit_or_a_kill(
    repo, model, tmp_path
):
    url, gate = databases.new_database(), Gate(tmp_path / "gates", "go")
    scenario = Scenario(Member(tmp_path / "home", {"NIGHTCREW_JOURNAL": url.secret}), repo, model)
    model.respond = plays(bash(f"echo x >> f; {gate.command}"), SUBMIT)
    held = HeldReply(model, turn=1)
    try:
        scenario.start(sandbox={"read": [str(tmp_path / "gates")]})
        cut_off = gate.reached()
        Service(scenario.cli).worker.kill()
        gate.reached(but=cut_off)
        gate.open()
        held.reached()
        with scenario.cli.journal() as journal, suppress(JournalAway), journal.write():
            held.release()
            wait_for(lambda: model.requests[-1].ended)
            wait_for(lambda: databases.execute(url, "SELECT 1 FROM pg_locks WHERE NOT granted"))
            databases.cut_connections(url)
        scenario.wait()
    finally:
        scenario.cli("down")

    assert scenario.delivered("f") == "x\n"
    assert [request.turn for request in model.of("coder")] == [0, 1]
    assert [event["fault"] for event in scenario.events("step.failed")] == ["lost"]
    assert scenario.cli.json("replay", scenario.id)["same"]
    assert not (scenario.cli.home / "journal.db").exists()
