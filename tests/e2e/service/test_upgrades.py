"""A new install takes over the embedded service, and a run keeps what it began with."""

import json
import os
import subprocess
import sys
import venv
from datetime import UTC, datetime, timedelta

import psutil
import pytest

from nightcrew import prompts
from nightcrew.core.models.aliases import can_move
from nightcrew.host.home import Home
from nightcrew.service import schedule_variables
from nightcrew.service.deploys.build import Build
from nightcrew.service.embedded.record import read_record
from tests.e2e.service.test_install import CHECKOUT, pip
from tests.support.approvals import asked, coders
from tests.support.cli import Scenario, wait_for
from tests.support.installs import Install
from tests.support.processes import HeldReply, Service, alive, processes_in, wait_until_gone

KEY = "sk-handed-0123456789"


@pytest.mark.slow
def test_a_new_install_takes_over_and_runs_keep_their_work_keys_and_prompts(
    own_scenario, model, tmp_path
):
    scenario, cli, old = (
        own_scenario,
        own_scenario.cli,
        Service(own_scenario.cli, env={"FIRST": "kept"}),
    )
    model.respond = coders()
    parked = Scenario(cli, scenario.repo, model)
    request = asked(parked.run(code=3, deliver="merge"))["job"]
    before, held = list(model.requests), HeldReply(model, turn=0)
    scenario.start(env={"MY_KEY": KEY}, model=model.settings(api_key_env="MY_KEY"))
    held.reached()
    at = f"{datetime.now(UTC) + timedelta(hours=6):%H:%M}"
    flags = ("--at", at, "--time-zone", "UTC", "--config", scenario.config)
    cli("schedule", "create", "nightly", *flags, env={"MY_KEY": "sk-for-the-nights"})
    new = Install(tmp_path / "new", cli)
    new.append("nightcrew/prompts/reviewer.md", "A later release says this.")
    new.replace("nightcrew/prompts/tools.toml", "Give your decision", "Rule")
    scenario.configure(model=model.settings(name="openai-chat:latest"))

    new("up")

    moved = Service(cli)  # A command of the older install leaves it as it is.
    assert moved.worker.cmdline()[0] == str(new.python)
    assert moved.worker.environ()["FIRST"] == "kept"
    assert schedule_variables.held(Home(cli.home), "nightly")["MY_KEY"] == "sk-for-the-nights"
    assert [alive(process) for process in old.processes] == [False, False, True]
    held.release()
    wait_until_gone([old.worker])
    cli.temporal(
        "workflow", "signal", "-w", parked.id, "--name", "approve", "--input", word(request)
    )
    wait_for(lambda: scenario.status()["status"] == parked.status()["status"] == "finished")
    assert scenario.repo.show("main", "job.txt") == scenario.delivered("job.txt") == "job\n"
    assert not scenario.events("step.failed")
    after = model.requests[len(before) :]
    assert [pinned(request) for request in after] == [pinned(request) for request in before]
    assert {request.headers["authorization"] for request in after} == {f"Bearer {KEY}"}

    assert "is an alias" in new("run", "--config", scenario.config, "Another").stderr

    assert all(a != b for a, b in zip(pinned(model.requests[-1]), pinned(after[-1]), strict=True))
    assert Service(cli).processes == moved.processes


def test_pinned_prompts_and_tools_win_over_those_of_a_later_release(monkeypatch):
    pins = prompts.shipped_prompts()
    then = prompts.Prompts(pins)
    later = {name: text.replace("the ", "THE ") for name, text in json.loads(pins).items()}
    later["tools.toml"] += "\n[search]\ndescription = 'New.'"
    monkeypatch.setattr(prompts, "shipped_files", lambda: later)
    said = [then.render("summariser", words=9), then.tools(["bash"])]

    kept, fresh = prompts.Prompts(pins), prompts.Prompts(prompts.shipped_prompts())

    assert [kept.render("summariser", words=9), kept.tools(["bash", "search"])] == said
    assert fresh.render("summariser", words=9) != said[0]
    assert fresh.tools(["bash", "search"])[-1].name == "search"


def word(request):
    return json.dumps({"request": request, "by": "maintainer"})


def pinned(request):
    body = json.loads(request.body)
    return request.system, body["tools"], body["model"]


@pytest.mark.slow
def test_the_service_follows_its_own_install_but_never_to_code_that_cannot_start(
    own_scenario, model, tmp_path
):
    cli, install = own_scenario.cli, Install(tmp_path / "install", own_scenario.cli)
    install("up")
    old, held = Service(cli), HeldReply(model, turn=0)
    own_scenario.start()
    held.reached()

    install.append("worker.py", "half written (")
    assert "keeps its old code" in install("up", code=2).stderr
    assert all(map(alive, old.processes))
    install.replace("worker.py", "half written (", "# Written.")
    wait_for(lambda: read_record(Home(cli.home)).retiring)

    assert Service(cli).worker != old.worker
    cli("down")
    assert not processes_in(cli.home)


@pytest.mark.parametrize(
    ("running", "superseded"),
    [
        ({"id": "other", "installed": 1}, True),
        ({"id": "other", "installed": 3}, False),
        ({"installed": 1}, False),
        ({"installed": 3, "python": "/removed/python"}, True),
    ],
)
def test_only_a_later_install_of_other_code_supersedes_one_that_exists(running, superseded):
    build = Build(id="ours", installed=2, python=sys.executable)

    assert build.supersedes(build.but(**running)) == superseded


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_a_run_parked_by_an_earlier_commit_is_finished_by_this_one(own_scenario, model, tmp_path):
    """EARLIER_COMMIT names the commit. By default it is the last to differ in its code."""
    scenario, environment = own_scenario, tmp_path / "installed"
    code = ("nightcrew/*.py", "workflows/*.py", "activities/*.py", "worker.py")
    changed = subprocess.check_output(["git", "rev-list", "-1", "HEAD", "--", *code], cwd=CHECKOUT)
    earlier = os.environ.get("EARLIER_COMMIT", f"{changed.decode().strip()}^")
    venv.create(environment, symlinks=True)

    def install(commit):
        archive = tmp_path / "nightcrew.tar.gz"
        subprocess.run(["git", "archive", "-o", archive, commit], cwd=CHECKOUT, check=True)
        into = ("--python", environment / "bin/python", "install")
        pip(*into, "--constraint", CHECKOUT / "constraints.txt", archive)

    def installed(*args, code=0):
        command = [environment / "bin/nightcrew", *args, "--json"]
        done = subprocess.run(command, env=scenario.cli.env, stdout=subprocess.PIPE)
        assert done.returncode == code
        return json.loads(done.stdout)

    install(earlier)
    config = scenario.configure(deliver="merge")
    request = asked(installed("run", "--config", config, "--id", scenario.id, code=3))["job"]
    old = psutil.Process(installed("up")["worker_pid"])

    install("HEAD")
    installed("approve", request)

    assert installed("wait", scenario.id)["status"] == "finished"
    assert scenario.repo.show("main", "new.txt") == "new\n"
    assert len(model.requests) == 3
    wait_until_gone([old])


@pytest.mark.parametrize(
    ("aliases", "fixed"),
    [
        ("claude-sonnet-4-5 claude-opus-4", "claude-sonnet-4-5-20250929 claude-opus-4-20250514"),
        ("claude-3-5-haiku-latest anthropic/claude-sonnet-4.5", "claude-sonnet-4-6 claude-opus-5"),
        ("gpt-5 gpt-4.1-mini o3 chatgpt-4o-latest", "gpt-5-2025-08-07 gpt-4-0613 gpt-oss-20b"),
        ("llama3:latest", "local olmo2"),
    ],
)
def test_an_alias_is_told_from_a_snapshot(aliases, fixed):
    assert [name for name in f"{aliases} {fixed}".split() if can_move(name)] == aliases.split()
