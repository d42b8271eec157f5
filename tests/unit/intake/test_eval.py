"""An eval's file, its budget and its baseline."""

import json
import os
from datetime import date
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nightcrew.core.errors import BadInput
from nightcrew.core.limits.spend import Spend
from nightcrew.core.settings import Budget
from nightcrew.eval.baselines import read_scores, store_score
from nightcrew.eval.budget import EvalBudget
from nightcrew.eval.cases import pin_cases, with_own_repository
from nightcrew.eval.file import read_eval_file
from nightcrew.eval.results import Score, TaskScore, compare
from nightcrew.workspace.git.command import Git
from tests.support.cli import Repo, write_toml
from tests.support.evals import FIX, HIDDEN, script, task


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
    budget = EvalBudget(Budget(turns=turns), len(uses))
    for n, use in enumerate(uses):
        while (len(budget.granted) == at_once or not budget.grant(str(n))) and budget.granted:
            id, grant = next(iter(budget.granted.items()))
            budget.settle(id, Spend(turns=round(grant.turns * use)))
        assert budget.spent.turns + sum(grant.turns for grant in budget.granted.values()) <= turns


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
