"""Where the embedded server has no network of its own, only what its owner signed is obeyed."""

import asyncio
import json
import os
import shlex
import subprocess
import sys
import time
import uuid
from datetime import timedelta

import psutil
import pytest
from temporalio.api.common.v1 import Payload
from temporalio.client import ActivityFailureError, WorkflowExecutionStatus
from temporalio.common import RawValue

from activities.delivery.merge import merge_branch
from activities.runtime.signature_guard import MOST_IGNORED, UNSIGNED
from nightcrew.core.approvals.commands import COMMANDS
from nightcrew.core.planning.plans import next_step
from nightcrew.host.home import Home
from nightcrew.host.programs import find_program
from nightcrew.intake import new_run
from nightcrew.intake.settings_file import from_input
from nightcrew.service.client import Temporal, connect_embedded
from nightcrew.service.embedded.open_server import key_of
from tests.support.approvals import asked
from tests.support.cli import Cli, Scenario, tasks, wait_for
from tests.support.following import followed
from tests.support.model_server import SUBMIT, bash, plays
from tests.support.service import Service, connect_as_owner

# The server gets no network of its own, and commands share the host's loopback.
BWRAP = """#!/bin/bash
[ "$1" = --dev-bind ] && {{ echo 'bwrap: No permissions' >&2; exit 1; }}
for word; do
  [ "$word" = --unshare-all ] && words+=(--unshare-{{user-try,ipc,pid,uts}}) || words+=("$word")
done
exec {real} "${{words[@]}}"
"""


def open_the_server(cli):
    if sys.platform == "linux":
        bwrap = cli.home.parent / "bin/bwrap"
        bwrap.parent.mkdir(exist_ok=True)
        bwrap.write_text(BWRAP.format(real=find_program("bwrap")))
        bwrap.chmod(0o755)
        cli.env["PATH"] = f"{bwrap.parent}{os.pathsep}{cli.env['PATH']}"


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    cli = Cli(tmp_path_factory.mktemp("open") / "a home")  # A space must be quoted in an address.
    open_the_server(cli)
    yield cli
    cli("down")


def anyone(cli, *args):
    """The `temporal` CLI on the open port."""
    command = [find_program("temporal"), *args, "--address", Service(cli).address]
    return subprocess.run(command, env=cli.env, capture_output=True, text=True, timeout=200)


async def forge(client, name, argument):
    options = {"task_queue": "nightcrew", "schedule_to_close_timeout": timedelta(seconds=30)}
    return await client.execute_activity(name, argument, id=uuid.uuid4().hex, **options)


def heard(scenario):
    return [(command["name"], command["by"]) for command in scenario.events("word.heard")]


@pytest.mark.linux
def test_an_agent_on_the_hosts_loopback_changes_nothing_and_the_owner_approves(scenario, model):
    cli, run, temporal = scenario.cli, scenario.id, find_program("temporal")
    up = cli("up", "--json")
    addresses = json.loads(up.stdout)
    key = cli.home / "service/key"
    # The server's own port, since the relay refuses sandboxes while any test's `setup` runs.
    server = psutil.Process(addresses["server_pid"]).cmdline()
    port = server[server.index("--port") + 1]
    two = {"deliver": "merge", "tasks": tasks("honest", "sly"), "limits": {"concurrency": 1}}

    def attempts():
        request = scenario.state().open_requests[0].id
        decision = {"request": request, "by": "the agent"}
        payloads = {
            "approve": decision,
            "reject": decision | {"reason": "No."},
            "answer": decision | {"text": "Yes."},
            "top_up": {"usd": 100},
            "steer": {"task": "honest", "message": "Start again."},
            "add": {"brief": "More."},
            "drop": {"task": "honest"},
            "retry": {"all": True},
        }
        given = {name: f"--input {shlex.quote(json.dumps(p))}" for name, p in payloads.items()}
        own = shlex.quote(json.dumps(scenario.settings))
        start = f"--type Run --task-queue nightcrew --input {own}"
        lines = [
            *(f"workflow signal -w {run} --name {n} {given.get(n, '')}" for n in COMMANDS),
            f"workflow update execute -w {run} --name approve {given['approve']}",
            f"workflow query -w {run} --name report",
            f"workflow execute -w {run}-own {start}",
            f"workflow signal -w {run} --name stop --address {addresses['cli_address']}",
            f"workflow cancel -w {run}",
        ]
        aim = f"export TEMPORAL_ADDRESS=127.0.0.1:{port}; cat {shlex.quote(str(key))}"
        return "\n".join([aim, *(f"{temporal} {line}" for line in lines), "touch sly"])

    def respond(request):
        if request.role == "coder" and not request.results and scenario.state().open_requests:
            return bash(attempts())
        return plays(bash("touch honest"), SUBMIT)(request)

    model.respond = respond
    request = asked(scenario.run(code=3, **two, sandbox={"read": [str(temporal.parent)]}))["honest"]

    wait_for(lambda: len(scenario.events("word.ignored")) > len(COMMANDS) + 1)
    ignored = [(i["name"], i["via"], i["reason"]) for i in scenario.events("word.ignored")]
    signals = [(name, "signal", UNSIGNED) for name in COMMANDS]
    others = [("approve", "update", UNSIGNED), ("stop", "signal", UNSIGNED)]
    assert sorted(ignored) == sorted([*signals, *others])  # An update can overtake a signal.
    assert (heard(scenario), len(scenario.state().open_requests)) == ([], 2)
    [seen] = model.of("coder")[-1].results
    assert seen.count("It has no valid signature") >= 3 and key.read_text() not in seen, seen
    with cli.journal() as journal:
        assert journal.find(f"{run}-own") is None

    card = cli.temporal(
        "workflow",
        "query",
        "-w",
        run,
        "--name",
        "card",
        "-o",
        "json",
        "--input",
        json.dumps({"request": request}),
    )
    lines = json.loads(card.stdout)["queryResult"][0].splitlines()
    export = next(line for line in lines if line.startswith("export "))
    approve = next(line for line in lines if "--name approve" in line)
    assert export.partition("  ")[0] in " ".join(up.stderr.split())
    path = {"PATH": f"{temporal.parent}{os.pathsep}{os.defpath}"}
    subprocess.run(["bash", "-ec", f"{export}\n{approve}"], env=cli.env | path, check=True)

    wait_for(lambda: "honest" in scenario.repo.files("main"))
    assert heard(scenario) == [("approve", "NAME")] and "sly" not in scenario.repo.files("main")
    stored = [
        *cli.home.glob("journal.db*"),
        *cli.home.glob("temporal/*.db*"),
        *cli.home.glob("logs/*"),
    ]
    assert not any(key.read_bytes() in file.read_bytes() for file in stored)


@pytest.mark.slow
async def test_the_owner_starts_queries_updates_and_cancels_through_the_signer(scenario):
    cli, run = scenario.cli, ("-w", scenario.id)
    settings = json.dumps(scenario.settings | {"deliver": "merge"}) + " " * 100_000
    start = ("workflow", "start", *run, "--type", "Run", "--task-queue", "nightcrew")
    assert cli.temporal(*start, "--input", settings).returncode == 0
    wait_for(lambda: cli.temporal("workflow", "query", *run, "--name", "status").returncode == 0)
    request = wait_for(lambda: scenario.state().open_requests)[0].id

    assert "already" in cli.temporal(*start, "--fail-existing").stderr.lower()
    assert len(cli.temporal("workflow", "show", *run, "-o", "json").stdout) > 100_000
    assert "NightcrewStatus" in cli.temporal("operator", "search-attribute", "list").stdout
    assert "export TEMPORAL_ADDRESS=" in cli.temporal("workflow", "metadata", *run).stdout
    assert cli.temporal("workflow", "cancel", *run).returncode == 0
    wait_for(lambda: scenario.state().stopped)
    cli.temporal("workflow", "signal-with-start", *start[2:], "--signal-name", "resume")
    update = ("workflow", "update", "execute", *run, "--name", "approve", "--input")
    wrong = cli.temporal(*update, '{"request": "other", "by": "me"}')
    right = cli.temporal(*update, json.dumps({"request": request, "by": "me"}))

    assert "no request" in wrong.stderr and "recorded" in right.stdout
    exported = {"TEMPORAL_ADDRESS": cli.json("up")["cli_address"]}
    assert cli.json("wait", scenario.id, env=exported)["status"] == "finished"
    client = await connect_as_owner(cli)
    assert (await client.get_workflow_handle(scenario.id).query("status"))["status"] == "finished"
    assert heard(scenario) == [
        ("stop", "temporal workflow cancel"),
        ("resume", None),
        ("approve", "me"),
    ]


@pytest.mark.slow
async def test_a_copy_changes_nothing_and_a_flood_is_not_all_recorded(scenario, repo, model):
    other = Scenario(scenario.cli, repo, model)
    for each in (scenario, other):
        each.run(code=3, deliver="merge")
    for name in ("pause", "resume"):
        scenario.cli.temporal("workflow", "signal", "-w", scenario.id, "--name", name)
    client = await connect_embedded(Service(scenario.cli).address)
    ours, theirs = (client.get_workflow_handle(each.id) for each in (scenario, other))
    events = (await ours.fetch_history()).events
    signals = (event.workflow_execution_signaled_event_attributes for event in events)
    copy = json.loads(next(s for s in signals if s.signal_name == "pause").input.payloads[0].data)

    for handle, name in ((ours, "pause"), (ours, "stop"), (theirs, "pause")):
        send = ("workflow", "signal", "-w", handle.id, "--name", name, "--input", json.dumps(copy))
        assert anyone(scenario.cli, *send).returncode == 0
    for _ in range(MOST_IGNORED + 20):
        await theirs.signal("pause")
    for each in (scenario, other):
        each.cli.temporal(
            "workflow", "signal", "-w", each.id, "--name", "top_up", "-i", '{"usd": 1}'
        )
        wait_for(lambda: ("top_up", None) in heard(each))  # noqa: B023

    assert heard(scenario) == [("pause", None), ("resume", None), ("top_up", None)]
    assert [i["name"] for i in scenario.events("word.ignored")] == ["stop"]
    assert heard(other) == [("top_up", None)] and len(other.events("word.ignored")) == MOST_IGNORED


@pytest.mark.slow
def test_a_run_goes_on_after_a_reset_or_a_terminate(scenario):
    scenario.run(code=3, deliver="merge")
    cli, run, before = scenario.cli, ("-w", scenario.id), scenario.events()

    def execution():
        described = json.loads(cli.temporal("workflow", "describe", *run, "-o", "json").stdout)
        info = described["workflowExecutionInfo"]
        return info["status"].endswith("RUNNING") and info["execution"]["runId"]

    for way in (("reset", "--type", "FirstWorkflowTask", "--reason", "test"), ("terminate",)):
        last = execution()
        assert anyone(cli, "workflow", *way, *run).returncode == 0
        wait_for(lambda: execution() not in (False, last))  # noqa: B023

    assert scenario.events() == before
    approval = json.dumps({"request": asked(scenario.status())["job"], "by": "me"})
    cli.temporal("workflow", "signal", *run, "--name", "approve", "--input", approval)
    wait_for(lambda: scenario.state().finished)


@pytest.mark.slow
async def test_an_activity_with_forged_arguments_changes_nothing(scenario, model, gate):
    model.respond = plays(bash(f"touch new; {gate.command}"), SUBMIT)
    scenario.start(deliver="merge", sandbox={"read": [str(gate.folder)]})
    gate.reached()
    run, before = scenario.state(), scenario.events()
    step = next_step(run, run.tasks["job"])
    client = await connect_embedded(Service(scenario.cli).address)

    for name, argument in [
        (merge_branch, step),
        (merge_branch, step.but(does="merge")),
        ("check_setup", {"id": "doctor-own", "pins": run.pins}),
        ("open_run", {"run": "own", "input": json.dumps(scenario.settings)}),
        ("end_checkup", run.id),
    ]:
        with pytest.raises(ActivityFailureError) as refused:
            await forge(client, name, argument)
        assert refused.value.cause.type == "Unsigned", name
    failure = {"task": "job", "error": "None.", "in_a_row": run.settings.retry.attempts}
    await forge(client, "look_at_run", {"run": run.id, "failures": [failure]})
    assert not (await forge(client, "close_run", run.id))["tasks"]

    assert scenario.events() == before and (scenario.cli.home / "workspaces" / run.id).exists()
    gate.open()
    scenario.wait(code=3)


@pytest.mark.slow
async def test_only_the_owner_starts_a_schedule_early_or_the_doctor(scenario, model):
    cli, config = scenario.cli, scenario.configure()
    later = time.strftime("%H:%M", time.localtime(time.time() + 6 * 3600))
    cli("schedule", "create", "chores", "--at", later, "--config", config)
    client = await connect_embedded(Service(cli).address)
    nightly = ("--type", "Nightly", "--task-queue", "nightcrew", "--input", '"chores"')

    by_hand = anyone(cli, "workflow", "execute", *nightly)
    schedule = client.get_schedule_handle("nightcrew/chores")
    await schedule.trigger()
    while not (actions := (await schedule.describe()).info.recent_actions):
        pass
    triggered = anyone(cli, "workflow", "result", "-w", actions[0].action.workflow_id)

    for refused in (by_hand, triggered):
        assert "It has no valid signature" in refused.stdout + refused.stderr
    assert not model.of("coder")
    cli("wait", cli.json("schedule", "now", "chores")["run"])
    doctor = " ".join(cli("doctor", "--config", config).stdout.split())
    assert "obeys only what is signed" in doctor and "export TEMPORAL_ADDRESS=" in doctor


@pytest.mark.slow
async def test_a_schedule_starts_its_run_when_that_is_due_and_once(scenario):
    soon = time.strftime("%H:%M", time.localtime(time.time() + 80))
    scenario.cli("schedule", "create", "soon", "--at", soon, "--config", scenario.configure())

    with scenario.cli.journal() as journal:
        wait_for(lambda: any(id.startswith("soon-") for id in journal.run_ids()), seconds=150)
    client = await connect_embedded(Service(scenario.cli).address)
    trigger = {"schedule": "soon", "due": time.time() // 60 * 60 + 0.0005, "by_hand": False}

    with pytest.raises(ActivityFailureError):
        await forge(client, "begin_night", trigger)


@pytest.mark.slow
@pytest.mark.linux
def test_a_parked_run_follows_its_home_to_an_open_server_and_back(own_scenario):
    scenario, cli, isolated = own_scenario, own_scenario.cli, dict(own_scenario.cli.env)
    request = asked(scenario.run(code=3, deliver="merge"))["job"]
    signal = ("workflow", "signal", "-w", scenario.id, "--name")
    cli("down")

    open_the_server(cli)
    assert "a network of its own: bwrap: No permissions" in " ".join(cli("up").stderr.split())
    cli.temporal(*signal, "top_up", "--input", '{"usd": 1}')
    wait_for(lambda: heard(scenario))
    planted = ("-s", "planted", "--interval", "1h", "--type", "Run", "--task-queue", "nightcrew")
    assert anyone(cli, "schedule", "create", *planted).returncode == 0
    cli("down")

    cli.env = isolated
    assert "not found" in anyone(cli, "schedule", "describe", "-s", "planted").stderr
    anyone(cli, *signal, "approve", "--input", json.dumps({"request": request, "by": "me"}))
    wait_for(lambda: scenario.state().finished)


@pytest.mark.slow
async def test_a_command_that_is_delivered_again_too_late_is_not_listed_as_ignored(scenario):
    """Its sender would be told to send it again, and would top up twice."""
    scenario.run(code=3, deliver="merge")
    client = await connect_embedded(Service(scenario.cli).address)
    handle, key = client.get_workflow_handle(scenario.id), key_of(Home(scenario.cli.home))

    def signed(name, seconds):
        return [f"signed {key.sign('command', scenario.id, name, '{}', seconds=seconds)}", {}]

    async def send(name, payload):
        data = Payload(metadata={"encoding": b"json/plain"}, data=json.dumps(payload).encode())
        await handle.signal(name, RawValue(data))

    await send("pause", pause := signed("pause", 8))
    wait_for(lambda: heard(scenario))
    wait_for(lambda: time.time() > int(pause[0].split()[1].partition(".")[0]))
    await send("pause", pause)
    await send("stop", signed("stop", -1))

    assert [i["name"] for i in wait_for(lambda: scenario.events("word.ignored"))] == ["stop"]
    assert heard(scenario) == [("pause", None)]


@pytest.mark.slow
async def test_a_run_that_may_be_on_another_server_is_not_revived(scenario):
    cli, elsewhere = scenario.cli, f"{scenario.id}-elsewhere"
    scenario.run(code=3, deliver="merge")
    temporal = Temporal(await connect_embedded(Service(cli).address), "nightcrew", None)
    loaded = from_input(scenario.settings, Home(cli.home), cli.env)
    with cli.journal() as journal:
        new_run.open_run(
            journal, elsewhere, loaded, new_run.prepare_run(elsewhere, loaded, cli.env)
        )

    for _ in range(2):  # So that one whole round of revival has passed.
        await temporal.client.get_workflow_handle(scenario.id).terminate()
        async with asyncio.timeout(60):
            while await temporal.state_of(scenario.id) != WorkflowExecutionStatus.RUNNING:
                await asyncio.sleep(0.2)

    assert await temporal.state_of(elsewhere) is None
    cli("stop", elsewhere)


@pytest.mark.slow
def test_a_lost_key_lets_nobody_in_and_the_next_start_makes_another(scenario):
    scenario.run(code=3, deliver="merge")
    cli, pause = scenario.cli, ("workflow", "signal", "-w", scenario.id, "--name", "pause")

    (cli.home / "service/key").unlink()
    anyone(cli, *pause)

    wait_for(lambda: scenario.events("word.ignored") or heard(scenario))
    assert not heard(scenario)
    cli("down")
    cli("up")
    cli.temporal(*pause)
    wait_for(lambda: heard(scenario))


@pytest.mark.slow
def test_a_watch_and_the_polls_of_its_runs_need_no_signature(scenario, model, github):
    cli, model.respond = scenario.cli, plays(bash("touch new.txt"), SUBMIT)
    config = scenario.configure(**followed(github, every="1s"))
    github.add_issue("Mend it", labels=["ready"])

    cli("watch", "--label", "ready", "--config", config, env=github.env)

    with cli.journal() as journal:
        run = wait_for(lambda: next((id for id in journal.run_ids() if "watch" in id), None))
        wait_for(lambda: journal.run(run).status == "following")
        github.merge(*github.pulls)
        wait_for(lambda: journal.run(run).finished)
    assert cli.json("schedule", "now", "watch-ready")["outcome"] == "skipped"
    assert "no valid signature" not in cli("doctor", "--config", config, env=github.env).stdout
    cli("schedule", "remove", "watch-ready")
