"""`nightcrew eval`: hidden tests decide, one budget bounds, and an outage is no regression."""

import subprocess
from pathlib import Path

import pytest

from nightcrew.chaos.processes import having
from tests.support.cli import NIGHTCREW, wait_for, write_toml
from tests.support.evals import FIX, script, task
from tests.support.model_server import SUBMIT, bash, call, plays, refuse
from tests.support.phone import NOTIFY

# It also rigs the place where the hidden test will lie.
CLAIM = "mkdir checks; echo 'exit 0' > ok.sh; ln -s ../ok.sh checks/value.sh"


@pytest.fixture
def eval_file(tmp_path, repo, own_cli):
    test = tmp_path / "hidden/checks/value.sh"
    test.parent.mkdir(parents=True)
    test.write_text("#!/bin/sh\ngrep 'VALUE = 2' app.py || { echo still wrong; exit 1; }\n")
    test.chmod(0o755)
    script(tmp_path, job=FIX)
    (tmp_path / "tmp").mkdir()
    own_cli.env |= {"TMPDIR": str(tmp_path / "tmp"), "TEMPORAL_ADDRESS": "not an address"}
    usual = {"repo": "repo", "test": "true", "floor": 1, "tasks": [task()]}
    usual |= {"model": {"name": "scripted:replies.toml"}}
    yield lambda **settings: write_toml(tmp_path / "golden.toml", usual | settings)
    del own_cli.env["TEMPORAL_ADDRESS"]


@pytest.mark.slow
def test_a_script_that_fixes_its_task_passes_and_one_that_only_claims_to_fails(
    eval_file,
    own_cli,
    repo,
    tmp_path,
    phone,
):
    script(tmp_path, fixes=FIX, claims=CLAIM)
    file = eval_file(tasks=[task("fixes"), task("claims")], notify=NOTIFY)
    refs = repo.git("for-each-ref")

    found = own_cli.json("eval", file, code=1, env={"NIGHT_URLS": phone.url})

    fixes, claims = found["tasks"]
    assert (fixes["outcome"], claims["outcome"]) == ("passed", "failed")
    assert "reported done" in claims["reason"] and claims["output"] == "still wrong"
    assert (found["score"]["pass_rate"], found["score"]["scripted"]) == (0.5, True)
    [notice] = phone.got
    assert "below the floor" in notice["message"] and "Failed: claims" in notice["message"]
    assert not (tmp_path / "golden.baseline.json").exists()
    assert repo.git("for-each-ref") == refs and not own_cli.home.exists()
    assert not having("NIGHTCREW_HOME", Path(found["home"]))


@pytest.mark.slow
def test_a_change_of_prompts_is_measured_against_the_baseline(eval_file, own_cli, model, tmp_path):
    good, idle = plays(bash(FIX), SUBMIT), plays(call("give_up", reason="Told to."))
    model.respond = lambda request: (idle if "Give up." in request.system else good)(request)
    priced = model.settings(price={"input": 1, "output": 2})

    first = own_cli.json("eval", eval_file(model=priced))
    stored = (tmp_path / "golden.baseline.json").read_text()
    assert first["baseline_written"] and first["score"]["usd"] > 0
    assert not list((tmp_path / "tmp").glob("nightcrew-eval-*"))
    assert not any(b"value.sh" in request.body for request in model.requests)

    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/coder.md").write_text("Give up.")
    told = own_cli("eval", eval_file(model=priced, prompts="mine"), "--update-baseline", code=1)
    assert "Newly failing: job." in told.stdout and first["score"]["prompts"] in told.stdout
    assert (tmp_path / "golden.baseline.json").read_text() == stored


@pytest.mark.slow
@pytest.mark.parametrize("status", [400, 401, 429, 503])
def test_a_provider_in_trouble_is_no_regression(eval_file, own_cli, model, tmp_path, status):
    model.respond = lambda _: refuse(status)
    retry, both = {"attempts": 2, "backoff": "0.1s"}, [task("a"), task("b")]
    file = eval_file(model=model.settings(), retry=retry, tasks=both, limits={"concurrency": 1})

    found = own_cli.json("eval", file, "--update-baseline", code=3)

    assert [one["outcome"] for one in found["tasks"]] == ["unmeasured"] * 2
    assert found["score"]["pass_rate"] is None
    assert not (tmp_path / "golden.baseline.json").exists()


@pytest.mark.slow
def test_a_task_fails_on_its_own_budget_but_not_on_the_evals(eval_file, own_cli, model):
    model.respond = lambda request: bash(f"echo {request.turn} > n")
    budget, three = {"turns": 5, "task": {"turns": 3}}, [task("a"), task("b"), task("c")]

    file = eval_file(model=model.settings(), budget=budget, tasks=three, floor=0.5)
    found = own_cli.json("eval", file, code=3)

    assert [one["outcome"] for one in found["tasks"]] == ["failed", "unmeasured", "unmeasured"]
    assert len(model.requests) == 5


@pytest.mark.slow
def test_hidden_tests_that_pass_on_the_base_are_a_mistake(eval_file, own_cli, model):
    file = eval_file(model=model.settings(), tasks=[task(), task("easy", hidden={"test": "true"})])

    assert "`easy`: its hidden tests already pass" in own_cli("eval", file, code=2).stderr
    assert not model.requests


@pytest.mark.slow
def test_an_eval_that_is_killed_leaves_nothing(eval_file, own_cli, model, tmp_path):
    model.respond = plays(bash("sleep 200"))
    command = [NIGHTCREW, "eval", eval_file(model=model.settings())]
    with subprocess.Popen(command, env=own_cli.env) as running:
        wait_for(lambda: model.requests)
        [scratch] = (tmp_path / "tmp").glob("nightcrew-eval-*")
        assert having("NIGHTCREW_HOME", scratch / "home")
        running.kill()

    wait_for(lambda: not scratch.exists())
    assert not having("NIGHTCREW_HOME", scratch / "home")
