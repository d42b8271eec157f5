"""kill -9 around the real Claude Code, with a reviewer on ChatGPT."""

import time
from itertools import product

import pytest

from nightcrew.host import chatgpt_login
from nightcrew.host.home import Home
from tests.support.cli import tasks, wait_for, write_toml
from tests.support.evals import FIX, task
from tests.support.model_server import SUBMIT, bash, plays
from tests.support.processes import HeldReply, appends_around, kill, wait_until_gone
from tests.support.service import Service
from tests.support.subscriptions import limited


@pytest.fixture
def scenario(own_scenario, claude_code, chatgpt, model):
    own_scenario.cli.env |= claude_code.env | chatgpt.env
    chatgpt.sign_in(own_scenario.cli.home)
    reviewer = {"reviewer": {"model": model.settings("openai-codex")}}
    own_scenario.configure(model=model.settings("claude-agent"), roles=reviewer)
    return own_scenario


VICTIMS = ["worker", "program", "worker and program", "worker and guard"]


@pytest.mark.parametrize(("victims", "during"), [*product(VICTIMS, ["command", "call"])])
@pytest.mark.slow
def test_a_kill_leaves_the_edit_once_no_orphan_and_no_unknown_call(
    scenario, workers, claude_code, model, gate, victims, during
):
    appends_around(gate, scenario)
    reply = HeldReply(model, turn=1)
    (reply.release if during == "command" else gate.open)()
    workers.start()
    scenario.start()
    (gate if during == "command" else reply).reached()
    [program] = claude_code.running
    everyone = {"worker": workers.latest, "program": program, "guard": program.parent()}

    kill(*(everyone[name] for name in victims.split(" and ")))
    wait_until_gone([program, everyone["guard"]])
    calls = len(model.requests)
    if "worker" in victims:
        workers.start()
    reply.release()
    gate.open()
    scenario.wait()

    assert calls == 2 and scenario.delivered("log.txt") == "first\nbefore\nafter\n"
    assert len(model.requests) == len(scenario.events("model.sent"))
    assert "chatgpt-account-id" in model.of("reviewer")[0].headers
    wait_for(lambda: not claude_code.running)
    wait_for(lambda: not any((scenario.cli.home / "claude-code").iterdir()))


@pytest.mark.slow
def test_a_fork_from_a_middle_turn_finishes(scenario, workers, claude_code, model):
    workers.start()
    scenario.play(*(bash(f"echo {n} >> log.txt") for n in range(3)), SUBMIT)

    scenario.cli("fork", scenario.id, "job@2", "--message", "Go on.", "--id", "forked")
    fork = scenario.cli.json("wait", "forked")

    assert scenario.repo.show(fork["tasks"][0]["branch"], "log.txt") == "0\n1\n2\n"
    assert [request.turn for request in model.of("coder")] == [0, 1, 2, 3, 2, 3]


@pytest.mark.slow
def test_four_tasks_sleep_through_a_usage_limit_and_a_restart_of_everything(
    scenario, claude_code, model
):
    arrived, resets = set(), []

    def all_four_are_there(request):
        if request.turn == 1 and not resets:
            arrived.add(request.brief)
            wait_for(lambda: len(arrived) == 4)
            resets.append(int(time.time()) + 20)
        return bool(resets)

    model.respond = plays(bash("echo once >> log.txt"), SUBMIT)
    limited(model, lambda: resets[0], when=all_four_are_there)
    scenario.start(tasks=tasks(*"abcd"), limits={"concurrency": 4})
    wait_for(lambda: len(scenario.events("task.held")) == 4, seconds=150)
    wait_for(lambda: not claude_code.running, seconds=10)
    assert "resumes at" in scenario.status()["reason"]

    kill(*Service(scenario.cli).processes)
    scenario.cli("up")
    status = scenario.wait()

    assert [task["status"] for task in status["tasks"]] == ["done"] * 4
    assert {scenario.delivered("log.txt", task) for task in "abcd"} == {"once\n"}
    refused = [request for request in model.requests if request.answer.status == 429]
    assert len(refused) == 4 and len(model.requests) == len(scenario.events("model.sent"))
    assert not scenario.events("word.heard")


@pytest.mark.slow
def test_doctor_tries_each_subscription_or_names_the_login_that_is_missing(
    scenario, workers, claude_code, model
):
    def checks(code):
        found = scenario.cli.json("doctor", "--config", scenario.config, code=code)["checks"]
        return [(c["status"], c["fix"]) for c in found if c["name"] in ("login", "model")]

    model.respond = lambda request: bash("true")
    workers.start()

    assert checks(code=0) == [("ok", None)] * 4
    assert len(model.requests) == 2 and not claude_code.running
    claude_code.sign_in()
    scenario.cli("logout", "openai-codex")
    claude, chatgpt, *models = checks(code=1)
    assert "auth login" in claude[1] and "nightcrew login openai-codex" in chatgpt[1]
    assert models == [("skipped", None)] * 2


@pytest.mark.slow
def test_an_eval_uses_the_same_program_and_sign_in(scenario, chatgpt, model, tmp_path):
    chatgpt.sign_in(scenario.cli.home, lasts=5)
    (tmp_path / "hidden").mkdir()
    (tmp_path / "hidden/check.sh").write_text("grep 2 app.py")
    case = task(repo=str(scenario.repo.path), hidden={"files": "hidden", "test": "sh check.sh"})
    models = {key: scenario.settings[key] for key in ("model", "roles", "test")}
    model.respond = plays(bash(FIX), SUBMIT)

    found = scenario.cli.json(
        "eval", write_toml(tmp_path / "eval.toml", models | {"tasks": [case], "floor": 1})
    )

    assert found["score"]["pass_rate"] == 1 and found["score"]["equivalent_usd"] > 0
    assert chatgpt.refreshes == 1
    assert chatgpt_login.load(Home(scenario.cli.home)).refresh_token in chatgpt.valid
