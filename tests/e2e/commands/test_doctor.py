"""`doctor`, through a real worker."""

import json
import os
import signal
import subprocess
from contextlib import closing

import pytest

from tests.support.cli import NIGHTCREW, wait_for
from tests.support.github_server import TOKEN, GitHubServer
from tests.support.mcp_settings import KEYS, tracker
from tests.support.model_server import SUBMIT, Say, bash, refuse
from tests.support.processes import HeldReply
from tests.support.signing import with_ssh_key

KEY = "sk-a-key-for-the-doctor"


def doctor(scenario, code, env=None, **settings):
    config = scenario.configure(**settings)
    return scenario.cli.json("doctor", "--config", config, code=code, env=env)


def of(findings, name):
    return [check for check in findings["checks"] if check["name"] == name]


def workspaces(cli):
    return list(cli.home.glob("workspaces/doctor-*"))


def suite_has_begun(cli):
    return any(cli.home.glob("workspaces/doctor-*/doctor/*/*/files/begun"))


@pytest.mark.slow
@pytest.mark.linux
def test_a_sound_setup_passes_says_what_it_spent_and_leaves_nothing(scenario):
    model = scenario.model.settings(api_key_env="DOCTORS_KEY", price={"input": 2, "output": 10})
    scenario.model.respond = lambda request: bash("echo ready")

    findings = doctor(
        scenario,
        0,
        env={"DOCTORS_KEY": KEY},
        model=model,
        tasks=[],
        setup="echo made > made.txt",
        test='test -f made.txt -a -f app.py -a "$PWD" = /workspace',
    )

    assert [(check["name"], check["status"]) for check in findings["checks"]] == [
        (name, "ok")
        for name in ("worker", "sandbox", "sandbox", "key", "price", "model", "setup", "tests")
    ]
    assert "of memory (default)" in findings["checks"][2]["detail"]
    (request,) = scenario.model.requests  # Both roles have the one model.
    assert request.headers["authorization"] == f"Bearer {KEY}"
    assert findings["spent"] == {
        "tokens": request.input_tokens + 20,
        "usd": pytest.approx((request.input_tokens * 2 + 20 * 10) / 1e6),
        "equivalent_usd": 0,
    }
    assert not workspaces(scenario.cli)
    assert scenario.repo.git("status", "--porcelain", "--branch") == "## main\n"
    assert scenario.repo.git("branch") == "* main\n"
    with scenario.cli.journal() as journal:
        assert not [id for id in journal.run_ids() if id.startswith("doctor")]


@pytest.mark.slow
@pytest.mark.parametrize("provider", ["openrouter", "google", "ollama"])
def test_each_provider_is_called_and_priced(scenario, provider):
    scenario.model.respond = lambda request: bash("echo ready")

    findings = doctor(scenario, 0, model=scenario.model.settings(provider), tasks=[])

    assert {check["status"] for check in findings["checks"]} == {"ok"}
    assert findings["spent"]["tokens"] == scenario.model.requests[0].input_tokens + 20
    assert (findings["spent"]["usd"] > 0) == (provider != "ollama")


@pytest.mark.slow
def test_a_model_that_rambles_is_told_from_one_that_needs_more_room(scenario):
    answers = {
        "rambler": Say(text="Here is how echo works", finish="length"),
        "thinker": Say(thinking="Which tool", finish="length"),
    }
    scenario.model.respond = lambda request: answers[json.loads(request.body)["model"]]
    model = scenario.model.settings(
        name="openai-chat:rambler", fallback={"name": "openai-chat:thinker"}
    )

    rambler, thinker = of(doctor(scenario, 1, model=model), "model")

    assert "was cut off. It said: Here is how" in rambler["detail"]
    assert "`max_output_tokens`" in rambler["fix"] and "--jinja" in rambler["fix"]
    assert thinker["fix"] == "Raise `max_output_tokens`."


def test_every_failure_is_found_in_one_go_and_names_its_fix(scenario):
    answers = {
        "talker": Say(text="I would run \x1b[31mecho."),
        "mumbler": Say([("bash", "{")]),
        "locked": refuse(401, f"Bad key {KEY}"),
    }
    scenario.model.respond = lambda request: answers[json.loads(request.body)["model"]]
    model = scenario.model.settings(
        name="openai-chat:talker",
        fallback={"name": "openai-chat:mumbler"},
    ) | {"api_key_env": "DOCTORS_KEY"}
    reviewer = {"name": "openai-chat:locked", "fallback": {"api_key_env": "NO_SUCH_KEY"}}

    findings = doctor(
        scenario,
        1,
        env={"DOCTORS_KEY": KEY},
        model=model,
        roles={"reviewer": {"model": reviewer}},
        budget={"tokens": 10**6},
        test="true && pytset",
    )

    talker, mumbler, locked, keyless = of(findings, "model")
    assert "did not call a tool" in talker["detail"] and "--jinja" in talker["fix"]
    assert "not valid JSON" in mumbler["detail"]
    assert "401" in locked["detail"] and KEY not in json.dumps(findings)
    assert keyless["status"] == "skipped"
    assert [check["status"] for check in of(findings, "key")] == ["ok", "failed"]
    assert {check["status"] for check in of(findings, "price")} == {"warning"}
    (tests,) = of(findings, "tests")
    assert "pytset: command not found" in tests["output"] and "`setup` install" in tests["fix"]
    assert all(c["fix"] for c in findings["checks"] if c["status"] in ("failed", "warning"))
    assert findings["spent"]["tokens"] > 0 and findings["spent"]["usd"] is None


def test_a_failed_setup_is_shown_as_text_and_without_its_secrets(scenario):
    config = scenario.configure(
        setup=r'printf "[bold]\033]0;x\a %s" "${INDEX_TOKEN:?}"; exit 7',
        sandbox={"setup_secrets": ["INDEX_TOKEN"]},
    )

    said = scenario.cli("doctor", "--config", config, code=1, env={"INDEX_TOKEN": KEY}).stdout

    assert "failed   setup    It exited with code 7." in said
    assert "skipped  tests" in said and "1 check failed. Spent" in said
    assert r"[bold]\x1b]0;x" in said and KEY not in said
    assert not workspaces(scenario.cli)


def test_known_failures_and_an_unread_guide_warn_and_a_bad_github_token_fails(scenario, tmp_path):
    cases = '<testcase name="old"><failure/></testcase><testcase name="fine"/>'
    scenario.repo.commit({"report.txt": f"<testsuite>{cases}</testsuite>"})
    scenario.repo.commit({"AGENTS.md": "Be brief.".encode("utf-16")})
    with closing(GitHubServer(tmp_path)) as github:
        github.host(scenario.repo)
        scenario.configure(deliver="pull-request", github=github.settings())
        scenario.configure(test="cp report.txt junit.xml; exit 1", tests={"junit": "junit.xml"})

        good = doctor(scenario, 0, env={"GITHUB_TOKEN": TOKEN})
        bad = doctor(scenario, 1, env={"GITHUB_TOKEN": "expired"})

    (tests,) = of(good, "tests")
    assert tests["status"] == "warning" and "1 of 2 fail" in tests["detail"]
    assert of(good, "setup")[0]["detail"] == "Agents cannot be given AGENTS.md."
    assert [check["status"] for check in of(good, "github")] == ["ok"]
    assert "401" in of(bad, "github")[0]["detail"]
    assert {call.method for call in github.calls} == {"GET"}


@pytest.mark.slow
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM])
def test_ctrl_c_ends_the_tests_and_clears_up(scenario, ending):
    cli, config = scenario.cli, scenario.configure(test="touch begun; sleep 600")
    command = [NIGHTCREW, "doctor", "--config", config]
    with subprocess.Popen(command, env=cli.env, stdout=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: suite_has_begun(cli))
        finally:
            process.send_signal(ending)

    assert process.returncode == 130
    assert not workspaces(cli)


@pytest.mark.slow
def test_ctrl_c_holds_though_the_current_check_ends_before_it_is_cancelled(scenario, model):
    spare = model.settings(name="openai-chat:spare")
    config, held = (
        scenario.configure(model=model.settings(fallback=spare)),
        HeldReply(model, turn=0),
    )
    command = [NIGHTCREW, "doctor", "--config", config]

    def asked_to_end():
        query = "WorkflowType = 'Doctor' AND ExecutionStatus = 'Running'"
        listed = scenario.cli.temporal("workflow", "list", "--query", query, "--output", "json")
        ids = [each["execution"]["workflowId"] for each in json.loads(listed.stdout or "[]")]
        histories = (scenario.cli.temporal("workflow", "show", "-w", id).stdout for id in ids)
        return any("WorkflowExecutionCancelRequested" in history for history in histories)

    with subprocess.Popen(command, env=scenario.cli.env, stdout=subprocess.DEVNULL) as process:
        held.reached()
        process.send_signal(signal.SIGINT)
        wait_for(lambda: process.poll() or asked_to_end())
        held.release()

    assert (process.returncode, len(model.requests)) == (130, 1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("blow", "said"), [(signal.SIGKILL, "broke off"), (signal.SIGSTOP, "No worker has answered")]
)
def test_a_worker_that_dies_or_freezes_fails_the_check(own_scenario, blow, said):
    cli, config = own_scenario.cli, own_scenario.configure(test="touch begun; sleep 600")
    worker, command = cli.json("up")["worker_pid"], [NIGHTCREW, "doctor", "--config", config]
    with subprocess.Popen(command, env=cli.env, stdout=subprocess.PIPE, text=True) as process:
        wait_for(lambda: suite_has_begun(cli))
        os.kill(worker, blow)
        assert said in process.communicate()[0]

    assert process.returncode == 1
    assert not workspaces(cli)


@pytest.mark.slow
def test_it_does_not_wait_for_a_worker_that_is_not_there(scenario, tmp_path):
    elsewhere = {
        "TEMPORAL_ADDRESS": scenario.cli.json("up")["address"],
        "NIGHTCREW_TASK_QUEUE": "unserved",
        "NIGHTCREW_HOME": str(tmp_path / "other"),
    }

    (check,) = doctor(scenario, 1, env=elsewhere)["checks"]

    assert (check["name"], check["status"]) == ("worker", "failed")
    assert "nightcrew worker" in check["fix"]


UNITTEST = "python3 -m unittest"

HEAD = "import unittest\nimport app\n\nclass T(unittest.TestCase):\n"

CHECKS = HEAD + "    def test_value(self):\n        assert app.VALUE\n"

SKIPS = HEAD + "    @unittest.skip('later')\n    def test_later(self):\n        pass\n"


def test_doctor_gives_the_skips_and_refuses_a_runner_that_ran_nothing(scenario, repo, model):
    model.respond = lambda request: bash("echo ready")
    repo.commit({"test_skips.py": SKIPS})
    config = scenario.configure(test=f"{UNITTEST} || :")
    assert "skipped every test" in scenario.cli("doctor", "--config", config, code=1).stdout
    repo.commit({"test_app.py": CHECKS})
    said = scenario.cli("doctor", "--config", config).stdout
    assert "1 pass on main" in said and "1 skipped." in said


@pytest.mark.slow
def test_doctor_lists_each_servers_tools(scenario, tmp_path):
    servers = {
        "good": tracker(tmp_path),
        "typo": tracker(tmp_path, read_only=["serach"]),
        "dead": {"command": "no-such-program"},
    }
    config = scenario.configure(mcp=servers)

    checks = scenario.cli.json("doctor", "--config", config, env=KEYS, code=1)["checks"]

    found = [(check["status"], check["detail"]) for check in checks if check["name"] == "mcp"]
    assert [status for status, _ in found] == ["ok", "warning", "failed"]
    assert "2 tools, 1 of them gated" in found[0][1] and "not found" in found[2][1]
    assert "good__search" in scenario.model.requests[0].tools, "a provider may refuse its schema"


@pytest.mark.slow
def test_the_checks_the_hook_and_the_signing_key_are_tried(scenario, repo):
    scenario.model.respond = lambda request: bash("echo ready")
    with_ssh_key(repo)
    hook = repo.path / ".git/hooks/commit-msg"
    hook.write_text('#!/bin/sh\nno-such-linter "$1"\n')
    hook.chmod(0o755)
    check = ["true", "echo Untidy; false", "sed -i s/1/2/ app.py", "no-such-linter"]

    findings = doctor(scenario, 1, setup="true", check=check, commit={"sign": True})

    statuses = [check["status"] for check in of(findings, "checks")]
    assert statuses == ["ok", "warning", "warning", "failed"]
    signing, rule = of(findings, "commit")
    assert (signing["status"], rule["status"]) == ("ok", "warning")
    assert "no-such-linter: not found" in rule["detail"]


def test_doctor_always_runs_setup_and_the_next_run_does_not(scenario, model):
    model.respond = lambda request: bash("echo ready")
    setup = f"mkdir -p $GOMODCACHE; echo ran | tee made >> $GOMODCACHE/{scenario.id}"
    for _ in range(2):
        doctor(scenario, 0, setup=setup)

    assert scenario.play(bash("cp made seen"), SUBMIT)["status"] == "done"

    [log] = scenario.cli.home.glob(f"caches/*/modules/go/{scenario.id}")
    assert (log.read_text(), scenario.delivered("seen")) == ("ran\n" * 2, "ran\n")
