"""`clean` deletes the branches of work that has landed, and nothing else."""

import shutil
from contextlib import closing

import pytest

from nightcrew.cli import clean_branches
from tests.support.approvals import coders, hook
from tests.support.cli import Repo, Scenario, tasks
from tests.support.model_server import ModelServer, bash, call, plays
from tests.support.pull_requests import ENV, UNGATED, github, with_pull_requests  # noqa: F401


@pytest.fixture(scope="module")
def delivered(cli, tmp_path_factory):
    """`job` and `first` are done, and `second`, which is after `first`, is shelved."""
    repo = Repo(tmp_path_factory.mktemp("clean") / "repo")
    gives_up = plays(call("give_up", reason="No."))
    with closing(ModelServer()) as model:
        model.respond = lambda r: (gives_up if r.brief == "second" else coders())(r)
        scenario = Scenario(cli, repo, model)
        second = {"id": "second", "brief": "second", "after": "first"}
        scenario.run(code=1, tasks=[*tasks("job", "first"), second])
    shutil.copytree(repo.path, repo.path.with_name("morning"))
    return scenario


@pytest.fixture
def night(delivered):
    shutil.rmtree(delivered.repo.path)
    shutil.copytree(delivered.repo.path.with_name("morning"), delivered.repo.path)
    return delivered


def squash(repo, branch, **edits):
    repo.git("merge", "--squash", branch)
    for name, text in edits.items():
        (repo.path / f"{name}.txt").write_text(text)
    repo.git("commit", "-qam", repo.git("log", "-1", "--format=%B", branch))


def push_to(repo, branch, files):
    repo.git("checkout", "-q", branch)
    repo.commit(files) if files else repo.git("commit", "--allow-empty", "-m", "A note")
    repo.git("checkout", "-q", "main")


def why_kept(scenario, branch=None):
    """Or None, if the branch is gone. What `clean` says must be what it did."""
    branch = branch or scenario.branch()
    result = scenario.cli.json("clean", scenario.id)
    kept = {entry["branch"]: entry["reason"] for entry in result["kept"]}
    deleted = [entry["branch"] for entry in result["deleted"]]
    assert bool(scenario.repo.git("branch", "--list", branch)) == (branch in kept)
    assert (branch in kept) != (branch in deleted)
    return kept.get(branch)


def test_only_landed_work_that_nothing_needs_is_deleted(night):
    repo, job, first = night.repo, night.branch(), night.branch("first")
    assert why_kept(night) == "It has not landed in main."
    repo.git("merge", first)
    squash(repo, job)
    repo.git("branch", f"{job}.partial", job)

    assert f"Would delete {job} " in night.cli("clean", "--dry-run").stdout
    assert why_kept(night) is None

    said = night.cli("clean").stdout
    assert f"Kept {job}.partial" in said and "partial work" in said
    assert "Task second is after it, and is shelved." in said
    assert "+job" in night.cli("diff", night.id, "job").stdout
    assert "2 of 3 tasks done" in night.report()
    [measured] = night.cli.json("metrics", night.id)["runs"]
    assert measured["by_task"][0]["landing"]["outcome"] == "landed"


@pytest.mark.parametrize("files", [{"mine.txt": "mine"}, {}], ids=["a file", "an empty commit"])
def test_a_persons_commit_keeps_the_branch_until_it_has_landed_too(night, files):
    night.repo.git("merge", night.branch())
    push_to(night.repo, night.branch(), files)

    assert "Someone has added commits" in why_kept(night)
    squash(night.repo, night.branch()) if files else night.repo.git("merge", night.branch())
    assert why_kept(night) is None


def test_a_squash_that_differs_keeps_the_branch(night):
    squash(night.repo, night.branch(), job="something else\n")

    assert why_kept(night) == "What landed differs from it."


def test_a_branch_that_is_checked_out_or_reverted_is_kept(night, tmp_path):
    night.repo.git("merge", night.branch())
    night.repo.git("worktree", "add", tmp_path / "aside", night.branch())
    assert why_kept(night) == f"It is checked out in {tmp_path / 'aside'}."

    night.repo.git("worktree", "remove", tmp_path / "aside")
    night.repo.git("revert", "--no-edit", "HEAD")
    assert "reverted" in why_kept(night)


def test_a_push_that_comes_after_the_checks_is_not_lost(night, monkeypatch):
    night.repo.git("merge", night.branch())
    delete = clean_branches.delete_branch

    def overtaken(*arguments):
        push_to(night.repo, night.branch(), {"late.txt": "late"})
        delete(*arguments)

    monkeypatch.setattr(clean_branches, "delete_branch", overtaken)

    assert why_kept(night) == "It has just moved."
    assert night.delivered("late.txt") == "late"


@pytest.mark.slow
def test_a_hook_that_refuses_and_a_repository_that_is_gone_are_reported(night):
    night.repo.git("merge", night.branch())
    hook(night.repo.path / ".git", "pre-receive", "echo Branches stay.; exit 1")
    assert "Branches stay." in why_kept(night)

    shutil.rmtree(night.repo.path / ".git")
    assert list(night.cli.json("clean", night.id, code=1)["unreachable"]) == [str(night.repo.path)]
    assert "no run" in night.cli("clean", "nowhere", code=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["file://", ""])
def test_a_task_can_be_steered_after_its_branch_was_cleaned(own_scenario, repo, model, scheme):
    scenario = own_scenario
    model.respond = coders(job=["echo job > job.txt", "echo more >> job.txt"])
    scenario.run(repo=f"{scheme}{repo.path}")
    squash(repo, scenario.branch())
    assert why_kept(scenario) is None

    scenario.cli("steer", scenario.id, "job", "More.")
    scenario.wait()

    assert scenario.delivered("job.txt") == "job\nmore\n"
    assert why_kept(scenario)


@pytest.mark.slow
def test_the_base_of_an_unfinished_run_is_kept(own_scenario, own_cli, repo, model):
    own_scenario.play(bash("echo job > job.txt"), call("submit", summary="Add it"))
    repo.git("merge", own_scenario.branch())
    model.respond = plays(call("give_up", reason="No."))
    on_top = ("--config", own_scenario.config, "--base", own_scenario.branch(), "--id", "on-top")
    own_cli("run", "More", *on_top, code=1)

    assert "base of run on-top" in why_kept(own_scenario)


@pytest.mark.slow
def test_both_copies_go_once_the_pull_request_is_closed(own_scenario, repo, model, github):  # noqa: F811
    scenario, branch = own_scenario, own_scenario.branch()
    model.respond = coders()
    scenario.run(env=ENV, **with_pull_requests(github, gate=UNGATED))
    github.git("update-ref", "refs/heads/main", github.tip(branch))
    assert "open pull request" in why_kept(scenario)
    assert github.tip(branch)

    github.pull_from(branch)["state"] = "closed"

    assert why_kept(scenario) is None
    assert not github.tip(branch)


@pytest.mark.slow
@pytest.mark.parametrize("how", [("--detach",), ("-b", "try-it")])
def test_work_on_a_tag_has_not_landed_because_it_is_checked_out(scenario, model, repo, how):
    model.respond = coders()
    repo.git("tag", "v1")
    scenario.run(base="v1")
    repo.git("checkout", "-q", *how, scenario.branch())

    assert why_kept(scenario)
