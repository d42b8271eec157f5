"""An effect happens once, though its worker is killed or frozen."""

import shutil

import psutil
import pytest

from tests.support.approvals import asked
from tests.support.cli import wait_for
from tests.support.mcp_settings import KEYS, closed, tracker
from tests.support.model_server import SUBMIT, bash, call, plays
from tests.support.processes import kill, running, suspended, wait_until_gone
from tests.support.replays import assert_replays
from tests.support.service import Service


def test_kill_9_at_each_of_four_points_leaves_exactly_one_effect(own_world, workers, cli, tmp_path):
    world = own_world
    names = ["before-intent", "before-act", "before-outcome", "after-outcome"]
    checkout, act, outcome = map(world.gate, names[:3])
    armed, shim = tmp_path / "armed", tmp_path / "bin" / "git"
    shim.parent.mkdir()
    shim.write_text(
        f'#!/bin/sh\ncase "$*" in *"checkout --quiet --force --detach"*)\n'
        f"[ -e {armed} ] && sh -c '{checkout.command}';; esac\n"
        f'exec {shutil.which("git")} "$@"\n'
    )
    shim.chmod(0o755)
    world.cli.env["PATH"] = f"{shim.parent}:{world.cli.env['PATH']}"
    workers.start()
    commands = [
        world.mark(names[0]),
        f"{act.command}; {world.mark(names[1])}",
        f"{world.mark(names[2])}; {outcome.command}",
        world.mark(names[3]),
    ]
    key = f"echo $NIGHTCREW_EFFECT_KEY >> {tmp_path}/keys"
    world.merge(
        *(
            {"name": name, "run": f"{key}; {command}", "query": world.has(name)}
            for name, command in zip(names, commands, strict=True)
        ),
        {"name": "last", "run": "true"},
    )

    world.asked("effect", names[0])
    armed.touch()
    world.approve("effect", names[0])
    checkout.reached()
    assert not world.events("effect.started", names[0])
    workers.crash()
    checkout.open()

    for name, gate in zip(names[1:3], (act, outcome), strict=True):
        world.approve("effect", name)
        orphans = gate.reached()
        assert (name in world.lines, world.outcomes(name)) == (gate is outcome, [])
        workers.crash()
        wait_until_gone(orphans)
        gate.open()

    # With the server frozen, the outcome reaches the journal and Temporal never learns of it.
    request = world.asked("effect", names[3])
    checkout.close()
    world.cli("approve", request.id)
    checkout.reached()
    with suspended(server := Service(cli).server):
        checkout.open()
        wait_for(lambda: world.outcomes(names[3]))
        kill(workers.latest, server)
    Service(cli)
    workers.start()
    world.approve("effect", "last")

    world.scenario.wait()
    assert world.lines == names
    assert [len(world.events("effect.started", name)) for name in names] == [1, 2, 1, 1]
    assert world.outcomes("before-act") == ["did_not_happen", "happened"]
    keys = (tmp_path / "keys").read_text().split()
    assert (len(keys), len(set(keys)), keys[1]) == (5, 4, keys[2])


@pytest.mark.slow
def test_a_command_that_outlives_its_worker_is_not_doubled(own_world, workers, tmp_path):
    """`timeout` moves its command to another process group, which the worker's death spares."""
    world, asks = own_world, tmp_path / "asks"
    slow, frozen, mute = map(world.gate, ("slow", "frozen", "mute"))
    asks.touch()

    def effect(name, run):
        return {"name": name, "run": run, "query": f"echo >> {asks}; {world.has(name)}"}

    def outlast_two_queries(gate, name):
        asks.write_text("")
        wait_for(lambda: len(asks.read_text()) >= 2, seconds=240)
        assert (len(world.events("effect.started", name)), world.outcomes(name)) == (1, [])
        gate.open()

    workers.start()
    world.merge(
        effect("slow", f"timeout 800 sh -c '{slow.command}; {world.mark('slow')}'; true"),
        {"name": "mute", "run": f"{world.mark('mute')}; {mute.command}"},
        effect("frozen", f"{frozen.command}; {world.mark('frozen')}"),
    )

    world.approve("effect", "slow")
    slow.reached()
    workers.crash()
    outlast_two_queries(slow, "slow")

    world.approve("effect", "mute")
    mute.reached()
    workers.crash()
    assert "it has no `query`" in world.asked("in-doubt", "mute").summary
    world.approve("in-doubt", "mute")

    world.approve("effect", "frozen")
    ghost = frozen.reached()
    first = workers.latest
    first.suspend()
    workers.start()
    outlast_two_queries(frozen, "frozen")
    wait_until_gone(ghost)
    wait_for(lambda: world.outcomes("frozen"))
    first.resume()
    world.scenario.wait()

    assert world.lines == ["slow", "mute", "frozen"]
    assert world.outcomes("frozen") == world.outcomes("slow") == ["happened"]


@pytest.mark.slow
def test_a_frozen_worker_that_wakes_with_a_success_ends_the_doubt(own_world, workers):
    world, gate = own_world, own_world.gate("deploy")
    effect = {"name": "deploy", "run": f"{gate.command}; {world.mark('deployed')}"}
    first = workers.start()
    world.merge(effect, timeouts={"effect": "12s"})
    request = world.asked("effect", "deploy")

    with running(world.cli, "approve", request.id):
        command = gate.reached()
        first.suspend()
    workers.start()
    assert "may still be running" in world.asked("in-doubt", "deploy").summary
    world.reject("in-doubt", "deploy")
    gate.open()
    wait_until_gone(command)
    first.resume()
    world.scenario.wait()

    assert world.lines == ["deployed"]
    assert world.outcomes("deploy") == ["unknown", "happened"]


EDIT = bash("echo new > new.txt")


@pytest.mark.parametrize(
    ("answer", "calls"), [pytest.param("approve", 1, marks=pytest.mark.slow), ("reject", 2)]
)
@pytest.mark.slow
def test_a_kill_in_the_middle_of_a_write_ends_in_doubt(
    own_scenario, workers, model, tmp_path, answer, calls
):
    scenario, hold = own_scenario, tmp_path / "hold"
    model.respond = plays(call("tracker__close", ticket=7), EDIT, SUBMIT)
    hold.touch()
    scenario.cli.env |= KEYS
    workers.start()
    status = scenario.run(code=3, mcp={"tracker": tracker(tmp_path)})
    scenario.cli("approve", asked(status)["job"])
    [(_, pid)] = wait_for(lambda: closed(tmp_path))
    server = psutil.Process(int(pid))

    workers.crash()
    wait_until_gone([server])
    hold.unlink()
    [request] = scenario.wait(code=3)["requests"]

    assert (request["kind"], len(closed(tmp_path))) == ("in-doubt", 1)
    scenario.cli(answer, request["id"], *["--reason", "It is open."] * (answer == "reject"))
    scenario.wait()
    assert len(closed(tmp_path)) == calls
    assert_replays(scenario.cli, scenario.id)
