"""`nightcrew eval`: hidden tests decide, one budget bounds, and an outage is no regression."""

import json
import os
import subprocess
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightcrew.chaos.processes import having
from nightcrew.core.errors import BadInput
from nightcrew.core.limits.spend import Spend
from nightcrew.core.settings import Budget
from nightcrew.eval.baselines import read_scores, store_score
from nightcrew.eval.budget import EvalBudget
from nightcrew.eval.cases import pin_cases, with_own_repository
from nightcrew.eval.file import read_eval_file
from nightcrew.eval.results import Score, TaskScore, compare
from nightcrew.workspace.git.command import Git
from tests.e2e.gate.test_notifications import NOTIFY, phone  # noqa: F401
from tests.support.cli import NIGHTCREW, Repo, wait_for, write_toml
from tests.support.model_server import SUBMIT, bash, call, plays, refuse

FIX = "echo 'VALUE = 2' > app.py"
# It also rigs the place where the hidden test will lie.
CLAIM = "mkdir checks; echo 'exit 0' > ok.sh; ln -s ../ok.sh checks/value.sh"
HIDDEN = {"files": "hidden", "test": "checks/value.sh"}


def task(id="job", **more):
    return {"id": id, "commit": "main", "brief": id, "hidden": HIDDEN} | more


def script(folder, **commands):
    submit = {"tool": "submit", "summary": "Set VALUE to 2"}
    coder = [
        {"task": id, "calls": [{"tool": "bash", "command": command}, submit]}
        for id, command in commands.items()
    ]
    reviewer = [{"calls": [{"tool": "verdict", "accept": True, "findings": []}]}]
    write_toml(folder / "replies.toml", {"coder": coder, "reviewer": reviewer})


@pytest.fixture
def golden(tmp_path, repo, own_cli):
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


def test_a_script_that_fixes_its_task_passes_and_one_that_only_claims_to_fails(
    golden,
    own_cli,
    repo,
    tmp_path,
    phone,  # noqa: F811
):
    script(tmp_path, fixes=FIX, claims=CLAIM)
    file = golden(tasks=[task("fixes"), task("claims")], notify=NOTIFY)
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
def test_a_change_of_prompts_is_measured_against_the_baseline(golden, own_cli, model, tmp_path):
    good, idle = plays(bash(FIX), SUBMIT), plays(call("give_up", reason="Told to."))
    model.respond = lambda request: (idle if "Give up." in request.system else good)(request)
    priced = model.settings(price={"input": 1, "output": 2})

    first = own_cli.json("eval", golden(model=priced))
    stored = (tmp_path / "golden.baseline.json").read_text()
    assert first["baseline_written"] and first["score"]["usd"] > 0
    assert not list((tmp_path / "tmp").glob("nightcrew-eval-*"))
    assert not any(b"value.sh" in request.body for request in model.requests)

    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/coder.md").write_text("Give up.")
    told = own_cli("eval", golden(model=priced, prompts="mine"), "--update-baseline", code=1)
    assert "Newly failing: job." in told.stdout and first["score"]["prompts"] in told.stdout
    assert (tmp_path / "golden.baseline.json").read_text() == stored


@pytest.mark.slow
@pytest.mark.parametrize("status", [400, 401, 429, 503])
def test_a_provider_in_trouble_is_no_regression(golden, own_cli, model, tmp_path, status):
    model.respond = lambda _: refuse(status)
    retry, both = {"attempts": 2, "backoff": "0.1s"}, [task("a"), task("b")]
    file = golden(model=model.settings(), retry=retry, tasks=both, limits={"concurrency": 1})

    found = own_cli.json("eval", file, "--update-baseline", code=3)

    assert [one["outcome"] for one in found["tasks"]] == ["unmeasured"] * 2
    assert found["score"]["pass_rate"] is None
    assert not (tmp_path / "golden.baseline.json").exists()


@pytest.mark.slow
def test_a_task_fails_on_its_own_budget_but_not_on_the_evals(golden, own_cli, model):
    model.respond = lambda request: bash(f"echo {request.turn} > n")
    budget, three = {"turns": 5, "task": {"turns": 3}}, [task("a"), task("b"), task("c")]

    file = golden(model=model.settings(), budget=budget, tasks=three, floor=0.5)
    found = own_cli.json("eval", file, code=3)

    assert [one["outcome"] for one in found["tasks"]] == ["failed", "unmeasured", "unmeasured"]
    assert len(model.requests) == 5


@pytest.mark.slow
def test_hidden_tests_that_pass_on_the_base_are_a_mistake(golden, own_cli, model):
    file = golden(model=model.settings(), tasks=[task(), task("easy", hidden={"test": "true"})])

    assert "`easy`: its hidden tests already pass" in own_cli("eval", file, code=2).stderr
    assert not model.requests


@pytest.mark.slow
def test_an_eval_that_is_killed_leaves_nothing(golden, own_cli, model, tmp_path):
    model.respond = plays(bash("sleep 200"))
    command = [NIGHTCREW, "eval", golden(model=model.settings())]
    with subprocess.Popen(command, env=own_cli.env) as running:
        wait_for(lambda: model.requests)
        [scratch] = (tmp_path / "tmp").glob("nightcrew-eval-*")
        assert having("NIGHTCREW_HOME", scratch / "home")
        running.kill()

    wait_for(lambda: not scratch.exists())
    assert not having("NIGHTCREW_HOME", scratch / "home")


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"floor": 80}, "such as 0.8"),
        ({"tasks": []}, "there is no task"),
        ({"deliver": "merge"}, "take out `deliver`"),
        ({"model": {"name": "openai:a", "fallback": {"name": "openai:b"}}}, "take out `fallback`"),
        ({"tasks": [task(hiden={})]}, "Did you mean `hidden`"),
        ({"tasks": [task(commit="nowhere")]}, "task `job`: `commit`"),
        ({"tasks": [task(hidden=HIDDEN | {"files": "absent"})]}, "is not a folder"),
        ({"tasks": [task(hidden=HIDDEN | {"files": "repo"})]}, "in the task's commit"),
        ({"sandbox": {"read": ["."]}}, "is shown to the agents"),
    ],
)
def test_a_mistake_in_the_file_is_named(tmp_path, repo, settings, said):
    (tmp_path / "hidden").mkdir()
    script(tmp_path, job=FIX)
    usual = {"repo": "repo", "test": "true", "floor": 1, "tasks": [task()]}
    usual |= {"model": {"name": "scripted:replies.toml"}}
    file = write_toml(tmp_path / "golden.toml", usual | settings)

    with pytest.raises(BadInput, match=said):
        pin_cases(read_eval_file(file), file, os.environ)


def test_a_tasks_copy_has_the_copied_files_and_no_later_commit(tmp_path):
    repo = Repo(tmp_path / "repo")
    repo.commit({"app.py": "VALUE = 2\n"})
    repo.git("tag", "v2")
    (repo.path / ".env.test").write_text("A=1\n")
    script(tmp_path, job=FIX)
    settings = {"test": "true", "floor": 1, "model": {"name": "scripted:replies.toml"}}
    settings |= {"tasks": [task(repo="repo", commit="v2~1", hidden={"test": "false"})]}
    file = write_toml(tmp_path / "g.toml", settings | {"sandbox": {"copy_files": [".env.test"]}})

    [case] = pin_cases(read_eval_file(file), file, os.environ)
    copy = Path(with_own_repository(case, tmp_path / "copy", os.environ).pins.settings.repo)

    assert Git(copy).ask("cat-file", "-t", case.pins.commit) == "commit"
    assert Git(copy).ask("cat-file", "-t", repo.git("rev-parse", "v2").strip()) is None
    assert (copy / ".env.test").exists()


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12), st.integers(1, 4), st.integers(1, 50))
def test_the_grants_never_add_up_to_more_than_the_budget(uses, at_once, turns):
    purse = EvalBudget(Budget(turns=turns), len(uses))
    for n, use in enumerate(uses):
        while (len(purse.granted) == at_once or not purse.grant(str(n))) and purse.granted:
            id, grant = next(iter(purse.granted.items()))
            purse.settle(id, Spend(turns=round(grant.turns * use)))
        assert purse.spent.turns + sum(grant.turns for grant in purse.granted.values()) <= turns


def score(prompts="a", scripted=False, **outcomes):
    marks = {id: TaskScore(fingerprint=id, outcome=outcome) for id, outcome in outcomes.items()}
    about = {"date": date(2026, 1, 1), "models": {"coder": str(scripted)}, "prompts": prompts}
    return Score(**about, scripted=scripted, pass_rate=None, usd=None, tokens=0, tasks=marks)


def test_only_like_is_compared_with_like():
    before = score(a="passed", b="passed", c="passed")
    now = score(a="failed", b="unmeasured", c="failed", d="passed")
    now.tasks["c"] = now.tasks["c"].but(fingerprint="rewritten")

    found = compare(now, [], 0.5, [before, score(scripted=True, a="failed")])

    assert (found.newly_failing, found.not_compared) == (("a",), ("c", "d"))
    assert found.verdict == "incomplete"
    assert compare(now, [], 0.51, []).verdict == "below-floor"


def test_the_baseline_keeps_one_score_for_each_version(tmp_path):
    path = tmp_path / "golden.baseline.json"
    for version in "aba":
        store_score(path, read_scores(path), score(version, job="passed"))
    assert [one.prompts for one in read_scores(path)] == ["b", "a"]

    path.write_text(json.dumps({"v": 2}))
    with pytest.raises(BadInput, match="newer nightcrew"):
        read_scores(path)
