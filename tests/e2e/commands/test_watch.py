"""A watch's life on the real service."""

import json
import shutil
import threading

import pytest

from nightcrew.journal.schedules import all_schedules
from tests.support.cli import wait_for
from tests.support.forges import STRANGER
from tests.support.model_server import SUBMIT, bash, plays
from tests.support.processes import kill
from tests.support.pull_requests import UNGATED, with_pull_requests
from tests.support.service import Service


def tasks_of(cli):
    with cli.journal() as journal:
        runs = [journal.run(id) for id in reversed(journal.run_ids())]
    return [(task.id, task.status) for run in runs for task in run.backlog]


@pytest.mark.slow
def test_labelled_issues_become_pull_requests_until_the_watch_is_removed(
    own_scenario, model, github, repo
):
    cli, model.respond = own_scenario.cli, plays(bash("date +%N > new.txt"), SUBMIT)
    config = own_scenario.configure(**with_pull_requests(github, gate=UNGATED))
    watch = ["watch", "--label", "Ready!", "--config", config]
    assert "Export GITHUB_TOKEN" in cli(*watch, env={"GITHUB_TOKEN": ""}, code=2).stderr
    assert "from 1s to 1d" in cli(*watch, "--every", "0", code=2).stderr
    github.add_issue("From a template", labels=["Ready!"], by=STRANGER)
    github.add_issue("Mend [bold]it\x1b[2J", labels=["Ready!"])
    published = github.push("main", {"theirs.txt": "x"})
    repo.commit({"unpushed.txt": "x"})

    said = cli(*watch, env=github.env).stderr
    assert "issue-2 will be worked: Mend [bold]it" in said
    assert "\x1b" not in said
    wait_for(lambda: tasks_of(cli) == [("issue-2", "done")])
    [pull] = github.pulls.values()
    assert github.git("rev-parse", f"{pull['head']['ref']}^") == published
    assert "mallory, who has no write" in cli("schedule", "list", "watch-ready").stdout

    again = cli.json(*watch, "--every", "1s")
    assert (again["name"], again["at"], again["every"]) == ("watch-ready", None, 1)
    assert "another --name" in cli(*watch, "--label", "x", "--name", "watch-ready", code=2).stderr
    own_scenario.configure(gate={})
    github.unlabel(1, "Ready!")
    github.label(1, "Ready!")
    wait_for(lambda: ("issue-1", "waiting") in tasks_of(cli))
    github.unlabel(1, "Ready!")
    wait_for(lambda: ("issue-1", "skipped") in tasks_of(cli))
    assert "as the issue lost its label" in cli("audit").stdout

    cli("stop", "--all")
    github.label(1, "Ready!")
    assert "paused" in cli.json("schedule", "now", "watch-ready")["detail"]
    cli("schedule", "resume", "watch-ready")
    wait_for(lambda: ("issue-1", "waiting") in tasks_of(cli))

    cli("schedule", "remove", "watch-ready")
    assert "It is done in run" in cli(*watch, env=github.env).stderr
    assert cli.json("schedule", "now", "watch-ready")["run"] is None
    assert len(tasks_of(cli)) == 2


@pytest.mark.slow
def test_on_gitea_a_followed_run_holds_up_no_other_and_a_merge_drops_nothing(
    own_scenario, model, gitea
):
    cli, model.respond = own_scenario.cli, plays(bash("date +%N > new.txt"), SUBMIT)
    settings = {"forge": gitea.settings(), "gate": UNGATED, "follow": {"every": "1s"}}
    config = own_scenario.configure(deliver="pull-request", **settings)
    assert cli.json("watch", "--label", "ready", "--config", config, env=gitea.env)["every"] == 1

    def followed():
        number = gitea.add_issue("Mend it", labels=["ready"])
        wait_for(lambda: (f"issue-{number}", "done") in tasks_of(cli))
        with cli.journal() as journal:
            run = journal.run(journal.run_ids()[0])
        return number, run.id, run.backlog[0].delivery.pull_request.number

    (_, merged, pull), (unwanted, dropped, _) = followed(), followed()
    gitea.merge(pull)
    gitea.unlabel(unwanted, "ready")

    wait_for(lambda: {cli.status(run)["status"] for run in (merged, dropped)} == {"finished"})
    assert [len(cli.events(run, "word.heard")) for run in (merged, dropped)] == [0, 1]
    assert [status for _, status in tasks_of(cli)] == ["done", "done"]


@pytest.mark.slow
def test_a_kill_in_a_look_or_after_it_makes_no_second_task(own_scenario, model, github):
    cli, script = own_scenario.cli, plays(bash("touch new.txt"), SUBMIT)
    config = own_scenario.configure(**with_pull_requests(github, gate=UNGATED))
    cli("watch", "--label", "ready", "--every", "1s", "--config", config, env=github.env)
    service, looking, working, go_on = Service(cli), *(threading.Event() for _ in range(3))

    def hold_the_look(call, serve):
        if call.path.endswith("/permission") and not looking.is_set():
            looking.set()
            go_on.wait(120)
        return serve()

    def hold_the_coder(request):
        working.set()
        go_on.wait(120)
        return script(request)

    github.intercept, model.respond = hold_the_look, hold_the_coder
    github.add_issue("Mend it", labels=["ready"])
    assert looking.wait(60)
    kill(service.worker)

    assert working.wait(60)
    service = Service(cli)
    kill(*service.processes, service.relay)
    shutil.rmtree(cli.home / "temporal")
    go_on.set()
    cli("up", env=github.env)

    second = github.add_issue("And this", labels=["ready"])
    wait_for(lambda: tasks_of(cli) == [("issue-1", "done"), (f"issue-{second}", "done")])
    assert len(github.pulls) == 2
    with cli.journal() as journal:
        [watch] = all_schedules(journal)
    describe = ("schedule", "describe", "-s", f"{watch.queue}/{watch.name}", "-o", "json")
    policies = json.loads(cli.temporal(*describe).stdout)["schedule"]["policies"]
    assert policies["overlapPolicy"].endswith("SKIP")
