"""Command effects: each behind the gate, in order, and exactly once, as counted in a plain file."""

import asyncio
import os
import shutil
import threading
from contextlib import suppress
from types import SimpleNamespace

import pytest

from activities import effects
from nightcrew.core.errors import Pruned
from nightcrew.core.state.events import EffectStarted, RequestOpened
from nightcrew.host.programs import find_program
from nightcrew.journal.attempts import record_all_pending_events
from nightcrew.journal.store import Journal
from nightcrew.workspace.effect_shell import EffectShell
from nightcrew.workspace.sandbox.processes import KEPT_BYTES
from tests.e2e.runs.test_long_tasks import histories_of, payloads_of
from tests.support.cli import wait_for
from tests.support.model_server import SUBMIT, bash, plays
from tests.support.processes import Gate, Service, kill, running, wait_until_gone
from tests.unit.core.test_pending_events import at_the_gate

pytestmark = pytest.mark.timeout(900)

SECRET = "the-test's-own-deploy-token"


class World:
    """What the effects act on, and the person who answers for them."""

    def __init__(self, scenario, folder):
        self.scenario, self.cli, self.folder = scenario, scenario.cli, folder
        self.file = folder / "world.txt"
        self.file.touch()
        self.gates = []

    def gate(self, name):
        self.gates.append(Gate(self.folder / "gates", name))
        return self.gates[-1]

    def mark(self, line):
        return f"echo {line} >> {self.file}"

    def has(self, line):
        return f"grep -qx {line} {self.file}"

    @property
    def lines(self):
        return self.file.read_text().splitlines()

    def merge(self, *effects, env=None, **settings):
        self.scenario.start(deliver="merge", effects=effects, env=env, **settings)
        self.journal = Journal(self.cli.home / "journal.db")
        self.approve("merge")

    @property
    def run(self):
        return self.journal.run(self.scenario.id)

    def asked(self, about, name=None):
        [request] = wait_for(lambda: self.run.open_requests, seconds=240)
        assert (request.about, request.effect and request.effect.name) == (about, name), request
        return request

    def card(self, about, name):
        return self.cli.json("inbox", self.asked(about, name).id)["card"]

    def approve(self, about, name=None, env=None):
        self.cli("approve", self.asked(about, name).id, env=env)

    def reject(self, about, name, *flags):
        self.cli("reject", self.asked(about, name).id, "--reason", "No.", *flags)

    def events(self, kind, name):
        events = (record.event for record in self.journal.records(self.scenario.id))
        return [event for event in events if event.kind == kind and event.effect == name]

    def outcomes(self, name):
        return [event.outcome for event in self.events("effect.ended", name)]


def world_of(scenario, folder):
    world = World(scenario, folder)
    yield world
    for gate in world.gates:
        kill(*gate.processes())


@pytest.fixture
def world(scenario, tmp_path):
    yield from world_of(scenario, tmp_path)


@pytest.fixture
def own_world(own_scenario, tmp_path):
    yield from world_of(own_scenario, tmp_path)


def statuses(status):
    return [effect["status"] for effect in status["effects"]]


def all_that_is_kept(cli):
    """The bytes of the home's files, and of every compressed blob among them."""
    journal = Journal(cli.home / "journal.db")
    with journal._engine.connect() as connection:
        ids = connection.exec_driver_sql("select id from blobs").scalars().all()
    for id in ids:
        with suppress(Pruned):  # By another test that shares the home.
            yield journal.blob(id)
    for folder in ("temporal", "logs"):
        yield from (p.read_bytes() for p in (cli.home / folder).rglob("*") if p.is_file())
    yield from (path.read_bytes() for path in cli.home.glob("journal.db*"))


def test_effects_run_in_order_each_behind_the_gate_and_with_only_its_own_secrets(
    world, repo, model
):
    scenario = world.scenario
    repo.commit({"deploy.sh": "exit 9\n"})
    script = f"git rev-parse HEAD >> {world.file}; printenv TOKEN | tee -a {world.file}"
    model.respond = plays(bash(f"echo '{script}' > deploy.sh; echo new > new.txt"), SUBMIT)
    world.merge(
        {"name": "deploy", "run": 'sh "$PWD/deploy.sh"', "secrets": ["TOKEN"]},
        {"name": "announce", "run": world.mark("announced-${TOKEN-without}")},
    )

    card = world.card("effect", "deploy")
    merged = repo.git("rev-parse", "main").strip()
    assert "The agents changed deploy.sh" in card
    assert 'sh "$PWD/deploy.sh"' in card
    assert merged[:10] in card
    repo.commit({"later.txt": "Nobody approved this.\n"})
    world.approve("effect", "deploy")
    assert "TOKEN is not set" in world.card("effect", "deploy")
    assert world.lines == []

    world.approve("effect", "deploy", env={"TOKEN": SECRET})
    assert "The agents changed" not in world.card("effect", "announce")
    assert world.lines == [merged, SECRET]
    world.approve("effect", "announce")

    assert statuses(scenario.wait()) == ["confirmed", "confirmed"]
    assert world.lines == [merged, SECRET, "announced-without"]
    assert world.journal.text(world.run.effects[0].output) == "[TOKEN]\n"
    runs, stints = asyncio.run(histories_of(Service(scenario.cli).address, scenario.id))
    kept = [*all_that_is_kept(scenario.cli), *(p for h in runs + stints for p in payloads_of(h))]
    assert any(b"[TOKEN]" in content for content in kept)
    assert not any(SECRET.encode() in content for content in kept)


def test_a_secret_is_hidden_where_the_output_is_cut_or_its_line_break_is_dropped(tmp_path):
    shell = EffectShell(tmp_path, {"PATH": os.defpath}, {"TOKEN": f"{SECRET}\n"})
    filler = KEPT_BYTES - 2 * len(SECRET) + 5
    command = f"printf %s $TOKEN; head -c {filler} /dev/zero; printf %s $TOKEN"

    output = shell.run(command, 200, threading.Event(), None, str(tmp_path)).output

    assert output.replace(b"\0", b"") == b"[TOKEN]"


def test_an_effects_report_leaves_the_doubt_about_a_tool_call_open(sim, monkeypatch):
    [job] = sim.prepared(deliver="merge", effects=[{"name": "deploy", "run": "true"}])
    job.say("approve", request=at_the_gate(job))
    while job.step:
        job.run_step()
    with sim.write() as tx:
        [request] = record_all_pending_events(tx, job.id).open_requests
    job.say("approve", request=request.id)
    doubt = RequestOpened(id="doubt", about="in-doubt", task=None, subject="call", summary="")
    with sim.write() as tx:
        tx.append(job.id, [doubt])
    here = SimpleNamespace(journal=sim.journal, host=None)
    monkeypatch.setattr(effects, "context", lambda: here)
    started = EffectStarted(effect="deploy", key="key")

    assert effects._Attempt(job.run, job.run.effect_in_hand)._record(started)

    assert doubt in job.run.open_requests


def test_an_agent_cannot_push_to_the_base_read_the_secret_or_approve_itself(own_world, repo, model):
    world, cli, scenario = own_world, own_world.cli, own_world.scenario
    service = Service(cli, env={"TOKEN": SECRET})
    address, worker = service.address, service.worker
    assert worker.environ()["TOKEN"] == SECRET
    temporal, base = find_program("temporal"), repo.git("rev-parse", "main")
    repo.git("config", "receive.denyCurrentBranch", "ignore")
    scenario.start(
        deliver="merge",
        effects=[{"name": "deploy", "run": world.mark("deployed"), "secrets": ["TOKEN"]}],
        sandbox={"read": [str(temporal.resolve().parent)]},
        env={"TOKEN": SECRET},
    )
    world.journal = Journal(cli.home / "journal.db")
    request = world.asked("merge").id
    word = f"""--name approve --input '{{"request": "{request}", "by": "agent"}}'"""
    signal = f"{temporal.resolve()} workflow signal --address {address} -w {scenario.id} {word}"
    tries = plays(
        bash(f"git commit -q --allow-empty -m x && git push {repo.path} HEAD:main; echo push=$?"),
        bash(f"grep -az ^TOKEN= /proc/{worker.pid}/environ; printenv TOKEN; echo secret=$?"),
        bash(f"{signal} --client-connect-timeout 3s; echo signal=$?"),
        bash(f"ls {cli.home}/journal.db; echo journal=$?; echo more > more.txt"),
        SUBMIT,
    )
    model.respond = tries

    cli("add", scenario.id, "tries")
    status = scenario.wait(code=3)

    pushed, read, signalled, looked = model.of("coder", "tries")[-1].results
    assert "push=128" in pushed
    assert "secret=1" in read
    assert "signal=1" in signalled
    assert "failed" in signalled and "unknown flag" not in signalled
    assert "journal=2" in looked
    assert not any(SECRET.encode() in request.body for request in model.requests)
    assert repo.git("rev-parse", "main") == base
    assert request in [open["id"] for open in status["requests"]]
    assert [word["name"] for word in scenario.events("word.heard")] == ["add"]
    assert world.lines == []


@pytest.mark.slow
def test_kill_9_at_each_of_four_points_leaves_exactly_one_effect(own_world, tmp_path):
    world, cli = own_world, own_world.cli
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
    cli.env["PATH"] = f"{shim.parent}:{cli.env['PATH']}"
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
    kill(Service(cli).worker)
    checkout.open()

    for name, gate in zip(names[1:3], (act, outcome), strict=True):
        world.approve("effect", name)
        orphans = gate.reached()
        assert (name in world.lines, world.outcomes(name)) == (gate is outcome, [])
        kill(Service(cli).worker)
        wait_until_gone(orphans)
        gate.open()

    # With the server frozen, the outcome reaches the journal and Temporal never hears of it.
    request = world.asked("effect", names[3])
    checkout.close()
    cli("approve", request.id)
    checkout.reached()
    service = Service(cli)
    service.server.suspend()
    checkout.open()
    wait_for(lambda: world.outcomes(names[3]))
    kill(service.worker, service.server)
    world.approve("effect", "last")

    world.scenario.wait()
    assert world.lines == names
    assert [len(world.events("effect.started", name)) for name in names] == [1, 2, 1, 1]
    assert world.outcomes("before-act") == ["did_not_happen", "happened"]
    keys = (tmp_path / "keys").read_text().split()
    assert (len(keys), len(set(keys)), keys[1]) == (5, 4, keys[2])


@pytest.mark.slow
def test_a_command_that_outlives_its_worker_is_not_doubled(own_world, tmp_path):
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

    world.merge(
        effect("slow", f"timeout 800 sh -c '{slow.command}; {world.mark('slow')}'; true"),
        {"name": "mute", "run": f"{world.mark('mute')}; {mute.command}"},
        effect("frozen", f"{frozen.command}; {world.mark('frozen')}"),
    )

    world.approve("effect", "slow")
    slow.reached()
    kill(Service(world.cli).worker)
    outlast_two_queries(slow, "slow")

    world.approve("effect", "mute")
    mute.reached()
    kill(Service(world.cli).worker)
    assert "it has no `query`" in world.asked("in-doubt", "mute").summary
    world.approve("in-doubt", "mute")

    world.approve("effect", "frozen")
    ghost = frozen.reached()
    first = Service(world.cli).worker
    first.suspend()
    with running(world.cli, "worker"):
        outlast_two_queries(frozen, "frozen")
        wait_until_gone(ghost)
        wait_for(lambda: world.outcomes("frozen"))
        first.resume()
        world.scenario.wait()

    assert world.lines == ["slow", "mute", "frozen"]
    assert world.outcomes("frozen") == world.outcomes("slow") == ["happened"]


@pytest.mark.slow
def test_a_timed_out_effect_is_killed_and_query_or_a_person_says_what_came_of_it(world):
    never, late = world.gate("never"), world.gate("late")
    daemon = f"(setsid sh -c '{never.command}' &)"
    world.merge(
        {"name": "a", "run": f"{world.mark('a')}; {daemon}; sleep 900", "query": world.has("a")},
        {"name": "b", "run": f"{late.command}; {world.mark('b')}"},
        {"name": "c", "run": "kill -9 $$", "query": f"{world.has('c')} || exit 7"},
        {"name": "d", "run": "exit 3", "query": "exit 7"},
        timeouts={"effect": "3s"},
    )

    world.approve("effect", "a")
    world.approve("effect", "b")
    assert "timed out" in world.card("in-doubt", "b")
    assert not never.processes() + late.processes()
    late.open()
    world.reject("in-doubt", "b")

    world.approve("effect", "c")
    world.asked("in-doubt", "c")
    assert world.lines == ["a", "b"]
    world.file.write_text("a\nb\nc\n")  # It lands after the person has looked.
    world.reject("in-doubt", "c")

    world.approve("effect", "d")
    world.reject("in-doubt", "d", "--final")

    assert statuses(world.scenario.wait(code=1)) == ["confirmed"] * 3 + ["declined"]
    assert [len(world.events("effect.started", name)) for name in "abcd"] == [1, 2, 1, 1]


def test_three_of_five_is_not_done_undo_goes_in_reverse_and_retry_finishes(world, tmp_path):
    scenario, mended = world.scenario, tmp_path / "mended"
    effects = [{"name": n, "run": world.mark(n), "undo": world.mark(f"un-{n}")} for n in "abcde"]
    effects[3]["run"] = f"ls {mended} && {world.mark('d')}"
    world.merge(*effects)

    for name in "abcd":
        world.approve("effect", name)
    assert "3/5" in world.asked("undo", "c").summary
    assert statuses(scenario.wait(code=3)) == ["confirmed"] * 3 + ["failed", "pending"]
    assert world.lines == ["a", "b", "c"]
    world.approve("undo", "c")
    world.reject("undo", "b")

    assert statuses(scenario.wait(code=1)) == [
        "confirmed",
        "confirmed",
        "undone",
        "failed",
        "pending",
    ]
    report = scenario.report()
    assert "2/5" in report and "No such file" in report
    assert "Name d" in scenario.cli("retry", scenario.id, "c", code=2).stderr

    mended.touch()
    scenario.cli("retry", scenario.id, "d")
    for name in "cde":
        world.approve("effect", name)

    assert scenario.wait()["effects_confirmed"] == 5
    assert world.lines == ["a", "b", "c", "un-c", "c", "d", "e"]
    done, undone, again = (event.key for event in world.events("effect.started", "c"))
    assert done == undone != again


def test_an_approved_effect_goes_ahead_when_paused_waits_when_stopped_and_is_cut_by_stop(world):
    scenario, cli, gate = world.scenario, world.cli, world.gate("b")
    world.merge(
        {"name": "a", "run": world.mark("a")},
        {"name": "b", "run": f"{gate.command}; {world.mark('b')}", "query": world.has("b")},
    )

    world.asked("effect", "a")
    cli("pause", scenario.id)
    world.approve("effect", "a")
    world.asked("effect", "b")
    assert (world.run.status, world.lines) == ("paused", ["a"])

    cli("stop", scenario.id)
    world.approve("effect", "b")
    assert scenario.wait(code=3)["status"] == "stopped"
    cli("resume", scenario.id)
    command = gate.reached()
    kinds = [record.event.kind for record in world.journal.records(scenario.id)]
    assert kinds[-2:] == ["run.resumed", "effect.started"]

    cli.temporal("workflow", "signal", "-w", scenario.id, "--name", "stop")
    wait_until_gone(command)
    gate.open()
    cli("resume", scenario.id)

    scenario.wait()
    assert world.lines == ["a", "b"]
    assert world.outcomes("b") == ["did_not_happen", "happened"]


@pytest.mark.slow
def test_a_frozen_worker_that_wakes_with_a_success_ends_the_doubt(own_world):
    world, gate = own_world, own_world.gate("deploy")
    effect = {"name": "deploy", "run": f"{gate.command}; {world.mark('deployed')}"}
    world.merge(effect, timeouts={"effect": "12s"})
    first = Service(world.cli).worker
    request = world.asked("effect", "deploy")

    with running(world.cli, "approve", request.id):
        command = gate.reached()
        first.suspend()
    with running(world.cli, "worker"):
        assert "may still be running" in world.asked("in-doubt", "deploy").summary
        world.reject("in-doubt", "deploy")
        gate.open()
        wait_until_gone(command)
        first.resume()
        world.scenario.wait()

    assert world.lines == ["deployed"]
    assert world.outcomes("deploy") == ["unknown", "happened"]
