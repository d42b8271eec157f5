"""What `run` takes from its flags, and what it knows of the runs before it."""

import json

import pytest

from tests.support.approvals import coders, statuses
from tests.support.cli import write_toml
from tests.support.model_server import SUBMIT, bash, call, plays


def test_the_flags_outlast_a_second_start_and_a_reload(scenario, repo, model):
    cli, id = scenario.cli, scenario.id
    repo.git("branch", "release")
    repo.commit({"newer.txt": ""})
    start = ("run", "--config", scenario.configure(base="main"), "--id", id)
    model.respond = plays(call("give_up", reason="No."), bash("echo 1 > new.txt"), SUBMIT)

    cli(*start, "--base", "release", "--model", "openai-chat:other", code=1)

    cli(*start, code=1)
    cli(*start, "--base", "release", "--model", "openai-chat:other", code=1)
    assert "Leave out --base" in cli(*start, "--base", "main", code=2).stderr
    assert "Leave out --model" in cli(*start, "--model", "openai-chat:third", code=2).stderr
    assert "--all" in cli("retry", id, code=2).stderr
    scenario.configure(test="test -f new.txt")
    said = cli("retry", id, "--all", "--reload-config").stderr
    assert "keeps --base release --model openai-chat:other" in said and "Retrying job." in said
    assert scenario.wait()["base"] == "release"
    assert repo.files(scenario.branch()) == ["app.py", "new.txt"]
    assert {json.loads(request.body)["model"] for request in model.requests} == {"other"}
    assert "no shelved task" in cli("retry", id, "--all", code=2).stderr


@pytest.mark.slow
def test_a_reload_can_name_another_model(scenario, model):
    model.respond = plays(call("give_up", reason="No."), bash("echo 1 > new.txt"), SUBMIT)
    flags = ("--config", scenario.configure(), "--id", scenario.id, "--model", "openai-chat:weak")
    scenario.cli("run", *flags, code=1)

    scenario.cli("retry", scenario.id, "job", "--reload-config", "--model", "openai-chat:strong")

    assert scenario.wait()["model"] == "openai-chat:strong"


def test_tasks_that_have_landed_or_were_answered_are_not_done_again(
    scenario, repo, model, tmp_path
):
    cli, todo = scenario.cli, tmp_path / "TODO.md"
    finds = plays(call("answer", text="Nothing is wrong."))
    model.respond = lambda request: (finds if request.brief == "look" else coders())(request)
    options = ("--config", scenario.configure(), "--tasks", todo)

    def taken(*more):
        return [task["id"] for task in cli.json("spec", *options, *more)["tasks"]]

    todo.write_text("- [ ] job\n- [ ] look\n")
    cli("run", *options, "--id", scenario.id)
    assert taken() == ["job"]
    repo.git("branch", "before")
    repo.git("merge", scenario.branch())

    nothing = cli("run", *options, "--json")
    landed = f"It landed as {repo.git('rev-parse', 'main')[:10]}, from run {scenario.id}."
    assert json.loads(nothing.stdout)["left_out"]["job"] == landed
    assert landed in nothing.stderr and "no run was started" in nothing.stderr
    assert taken("--again") == taken("--base", "before") == ["job", "look"]

    todo.write_text("- [ ] job\n- [ ] look\n- [ ] next (after: job, look)\n")
    for _ in ("start", "continue"):
        assert statuses(cli.json("run", *options, "--id", "next")) == {"next": "done"}
    todo.write_text("- [ ] job\n  and more\n- [ ] look\n")
    assert taken() == ["job"]

    todo.write_text("- [ ] job\n")
    repo.git("revert", "--no-edit", "HEAD")
    assert "was reverted" in cli("spec", *options).stderr
    assert taken() == ["job"]


@pytest.mark.slow
def test_the_same_brief_in_another_project_of_the_repository_is_not_done(scenario, repo, model):
    model.respond = coders(update=["echo 1 > api/versions"])
    repo.commit({"api/TODO.md": "- [ ] update\n", "web/TODO.md": "- [ ] update\n"})
    settings = {key: scenario.settings[key] for key in scenario.settings.keys() - {"tasks", "repo"}}
    api, web = repo.path / "api", repo.path / "web"
    for project in (api, web):
        write_toml(project / "nightcrew.toml", settings)

    [task] = scenario.cli.json("run", "--tasks", "TODO.md", "--id", scenario.id, cwd=api)["tasks"]
    repo.git("merge", task["branch"])

    assert scenario.cli.json("run", "--tasks", "TODO.md", cwd=api)["left_out"]
    assert scenario.cli.json("spec", "--tasks", "TODO.md", cwd=web)["tasks"]
