"""`bottle` and `replay` as commands, and the replay of a run that crashed."""

import json
import shutil

import pytest

from nightcrew.core.redaction import Secrets
from nightcrew.core.state import events as e
from nightcrew.rewind import bottles
from nightcrew.rewind.bottle_contents import fill_bottle
from tests.support.cli import Cli, tasks, wait_for
from tests.support.model_server import SUBMIT, bash, plays, refuse
from tests.support.paths import ROOT
from tests.support.processes import kill
from tests.support.replays import assert_replays, replay
from tests.support.service import Service

INCIDENTS = ROOT / "tests/incidents"


STALL = INCIDENTS / "stall.json"


@pytest.mark.slow
def test_one_task_of_a_run_is_bottled_without_its_secrets_or_the_other_tasks(scenario, tmp_path):
    key, token, password = "sk-live-0123456789", "ghp_" + "a1B2" * 9, "hunter2-hunter2"
    secrets = (key, token, password)
    brief = f"second with {key} and\n{token}"

    def respond(request):
        name = "second" if brief in request.text else request.brief
        command = f"""echo $DB_PASSWORD; echo '"{token}"' > {name}.txt"""
        return plays(bash(command), SUBMIT)(request)

    scenario.model.respond = respond
    issue = {"number": 1, "url": "https://example.invalid/issues/1"}
    backlog = [
        *tasks("first", "confidential"),
        {"id": "second", "brief": brief, "after": ["first"], "issue": issue},
    ]
    scenario.run(
        env={"MY_KEY": key},
        model=scenario.model.settings(api_key_env="MY_KEY"),
        sandbox={"env": {"DB_PASSWORD": password}},
        tasks=backlog,
    )
    assert any(all(s in request.text for s in secrets) for request in scenario.model.requests)
    asked, file = len(scenario.model.requests), tmp_path / "second.json"
    assert assert_replays(scenario.cli, scenario.id).requests == asked

    scenario.cli("bottle", scenario.id, "second", file)
    scenario.repo.path.rename(tmp_path / "gone")
    elsewhere = Cli(tmp_path / "another-home")
    found = elsewhere.json("replay", file)

    assert not [text for text in (*secrets, "confidential") if text in file.read_text()]
    assert (found["same"], found["requests"]) == (True, 3)
    assert found["endings"] == [{"task": "second", "status": "done", "reason": None, "turns": 3}]
    assert len(scenario.model.requests) == asked
    assert (
        "is not a bottle"
        in scenario.cli("bottle", scenario.id, "first", scenario.config, code=2).stderr
    )


@pytest.mark.slow
def test_a_run_with_crashes_outages_and_interruptions_replays_whole_and_task_by_task(
    own_scenario, model, tmp_path
):
    scenario, cli = own_scenario, own_scenario.cli
    troubles = {
        "outage": [refuse(500, "x" * 3_000)] * 4,
        "unpaid": [refuse(401, "Bad key", code="invalid_api_key")],
        "broken": [refuse(400, "y" * 3_000)],
    }

    def respond(request):
        if trouble := troubles.get(request.brief):
            return trouble.pop()
        wait = "; sleep 6" * (request.brief == "slow")
        return plays(bash(f"echo 1 >> {request.brief}.txt{wait}"), SUBMIT)(request)

    def slow_tool(attempts):
        started = scenario.events("step.started")
        return sum((s["task"], s["does"]) == ("slow", "tool") for s in started) >= attempts

    model.respond = respond
    scenario.start(
        tasks=[
            *tasks("slow", *troubles, "dropped"),
            {"id": "late", "brief": "late", "after": "broken"},
        ],
        model=model.settings(fallback={"name": "openai-chat:spare"}),
        retry={"backoff": "0.1s", "breaker_failures": 2},
        limits={"concurrency": 3},
        budget={"turns": 12, "task": {"turns": 10}},
        deliver="merge",
    )
    wait_for(lambda: slow_tool(1))
    kill(Service(cli).worker)
    wait_for(lambda: slow_tool(2))
    for command in (("steer", "slow", "Hurry"), ("stop",), ("drop", "dropped"), ("resume",)):
        cli(command[0], scenario.id, *command[1:])
    cli("add", scenario.id, "added")
    cli("retry", scenario.id, "slow", code=2)
    kinds, retried = set(), False
    while (status := scenario.wait(code=None))["status"] != "finished" or not retried:
        if not status["requests"]:
            retried = cli("retry", scenario.id, "broken", "--reload-config")
            continue
        kinds |= {request["kind"] for request in status["requests"]}
        cli("approve", *(request["id"] for request in status["requests"]), code=None)

    assert {"budget", "merge"} <= kinds
    assert {"lost", "outage", "account", "permanent"} <= {
        failure["fault"] for failure in scenario.events("step.failed")
    }
    assert scenario.events("workspace.synced") and scenario.events("task.skipped")
    assert_replays(cli, scenario.id)
    with cli.journal() as journal:
        run = journal.run(scenario.id)
        for task in run.tasks.values():
            file = tmp_path / f"{task.id}.json"
            bottles.write_bottle(file, fill_bottle(journal, run, task, Secrets()))
            assert replay(file).difference is None, task.id


@pytest.mark.slow
def test_the_command_exits_1_and_names_the_step(own_cli, tmp_path):
    fields = json.loads(STALL.read_text())
    del fields["sha256"]
    bottle = bottles.Bottle.model_validate(fields)
    # A run that was told to wait one turn longer before it warns.
    bottle.events[0].body["pins"]["settings"]["detectors"]["repeats"] = 4
    bottles.write_bottle(tmp_path / "patient.json", bottle)

    told = own_cli("replay", "patient.json", "--pinned-prompts", code=1).stdout

    assert "Run stall differs at slugs@4" in told
    assert f"Recorded: {e.TaskWarned.kind}" in told


@pytest.mark.slow
def test_a_run_pins_its_prompts_and_a_user_can_go_back(scenario, model, tmp_path):
    (folder := tmp_path / "mine").mkdir()
    (folder / "coder.md").write_text("Be brief. {{ command_limit + 1 }}")
    [shelved] = scenario.run(code=1, prompts="mine")["tasks"]
    assert "coder.md" in shelved["reason"] and "--reload-config" in shelved["reason"]

    (folder / "coder.md").write_text("Be brief.")
    scenario.cli("retry", scenario.id, "job", "--reload-config")
    version = scenario.wait()["prompts"]
    assert model.of("coder")[0].system == "Be brief." and version in scenario.report()
    assert "./: app.py" in model.of("coder")[0].text

    scenario.id += "-again"
    assert scenario.run()["prompts"] == version
    scenario.cli("replay", scenario.id)
    (folder / "coder.md").write_text("Be long.")
    assert "Be long." in scenario.cli("replay", scenario.id, code=1).stdout
    shutil.rmtree(folder)
    scenario.cli("replay", scenario.id, "--pinned-prompts")

    listed = {one["version"]: one for one in scenario.cli.json("prompts")}
    assert listed[version]["changed"] == ["coder.md"]
    exported = scenario.cli("prompts", "--json", "export", folder, "--version", version)
    assert '"coder.md"' in exported.stdout
    scenario.cli("replay", scenario.id)
