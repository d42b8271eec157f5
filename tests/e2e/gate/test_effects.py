"""Command effects: each behind the gate, in order, and exactly once, as counted in a plain file."""

import asyncio
from contextlib import suppress

import pytest

from nightcrew.core.errors import Pruned
from nightcrew.host.programs import find_program
from nightcrew.journal.store import Journal
from tests.support.effects import statuses
from tests.support.model_server import SUBMIT, bash, plays
from tests.support.processes import wait_until_gone
from tests.support.service import Service, histories_of, payloads_of

pytestmark = pytest.mark.timeout(900)

SECRET = "the-test's-own-deploy-token"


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


@pytest.mark.slow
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
    runs, children = asyncio.run(histories_of(Service(scenario.cli).address, scenario.id))
    kept = [*all_that_is_kept(scenario.cli), *(p for h in runs + children for p in payloads_of(h))]
    assert any(b"[TOKEN]" in content for content in kept)
    assert not any(SECRET.encode() in content for content in kept)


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
    approval = f"""--name approve --input '{{"request": "{request}", "by": "agent"}}'"""
    signal = f"{temporal.resolve()} workflow signal --address {address} -w {scenario.id} {approval}"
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
    assert [event["name"] for event in scenario.events("word.heard")] == ["add"]
    assert world.lines == []


@pytest.mark.slow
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
