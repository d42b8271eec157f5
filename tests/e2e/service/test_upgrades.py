"""A new install takes over the embedded service, and a run keeps what it began with."""

import json
import sys
from datetime import UTC, datetime, timedelta

import pytest

from nightcrew import prompts
from nightcrew.core.models.aliases import can_move
from nightcrew.host.home import Home
from nightcrew.service import schedule_variables
from nightcrew.service.deploys.build import Build
from nightcrew.service.embedded.record import read_record
from tests.support.approvals import asked, coders, statuses
from tests.support.cli import Scenario, wait_for
from tests.support.installs import RELEASES, Install, Release
from tests.support.model_server import SUBMIT, bash, call, plays
from tests.support.processes import Gate, HeldReply, alive, kill, processes_in, wait_until_gone
from tests.support.service import Service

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
    new.replace("nightcrew/prompts/tools.toml", "End the review", "Rule")
    scenario.configure(model=model.settings(name="openai-chat:latest"))

    new("up")

    moved = Service(cli)  # A command of the older install leaves it as it is.
    assert moved.worker.cmdline()[0] == str(new.python)
    assert moved.worker.environ()["FIRST"] == "kept"
    assert (
        schedule_variables.held_variables(Home(cli.home), "nightly")["MY_KEY"]
        == "sk-for-the-nights"
    )
    assert [alive(process) for process in old.processes] == [False, False, True]
    held.release()
    wait_until_gone([old.worker])
    cli.temporal(
        "workflow", "signal", "-w", parked.id, "--name", "approve", "--input", approval(request)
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


def approval(request):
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


@pytest.mark.slow  # It needs the release's commit, which a shallow clone lacks.
@pytest.mark.timeout(900)
@pytest.mark.parametrize("killed", [True, False], ids=["after kill -9", "while it runs"])
@pytest.mark.parametrize("version", RELEASES)
def test_runs_left_by_a_release_finish_with_nothing_done_twice(
    own_cli, repo, model, tmp_path, killed, version
):
    release = Release(own_cli.home, tmp_path / "release", RELEASES[version])
    gate = Gate(tmp_path / "gates", "go")
    scenarios = [Scenario(release, repo, model) for _ in range(5)]
    parked, paused, shelved, cut, nightly = scenarios
    middles = {
        shelved.id: call("give_up", reason="Too hard."),
        cut.id: bash(f"echo before >> log; {gate.command}; echo after >> log"),
    }
    model.respond = lambda request: plays(
        bash("echo first >> log"),
        middles.get(request.brief, bash("true")),
        bash("echo last >> log"),
        SUBMIT,
    )(request)
    for scenario in scenarios:
        sandbox = {"read": [str(tmp_path / "gates")]}
        scenario.configure(tasks=[{"id": "job", "brief": scenario.id}], sandbox=sandbox)

    held = HeldReply(model, turn=0)
    paused.start()
    held.reached()
    release("pause", paused.id)
    held.release()
    announce = {"name": "announce", "run": f"cat log >> {tmp_path}/announced"}
    request = asked(parked.run(code=3, deliver="merge", effects=[announce]))["job"]
    shelved.run(code=1)
    at = ("--at", f"{datetime.now(UTC) + timedelta(hours=6):%H:%M}", "--time-zone", "UTC")
    release("schedule", "create", "nightly", *at, "--config", nightly.config)
    cut.start()
    gate.reached()
    old, executions = Service(release), open_runs(release)
    assert executions.keys() == {parked.id, paused.id, cut.id}
    if killed:
        kill(*old.processes, *gate.processes())
    else:
        (new := Install(tmp_path / "new", own_cli)).append("worker.py", "# Another build.")
        new("up")  # Only a later install of other code takes over.
    for scenario in scenarios:
        scenario.cli = own_cli

    assert open_runs(own_cli) == executions
    assert Service(own_cli).worker.cmdline()[0] != str(release.python)
    assert [paused.status()["status"], statuses(shelved.status())["job"]] == ["paused", "shelved"]
    gate.open()
    own_cli("resume", paused.id)
    own_cli("retry", shelved.id, "job")
    nightly.id, brief = own_cli.json("schedule", "now", "nightly")["run"], nightly.id
    own_cli("approve", request)
    own_cli("approve", *asked(parked.wait(code=3)).values())

    for scenario in scenarios:
        assert scenario.wait()["status"] == "finished"
        middle = "before\nafter\n" if scenario is cut else ""
        assert scenario.delivered("log") == f"first\n{middle}last\n"
        assert repo.git("rev-list", "--count", scenario.branch()) == "2\n"
        own = brief if scenario is nightly else scenario.id
        assert [request.turn for request in model.of("coder", own)] == [0, 1, 2, 3]
        assert len(model.of("reviewer", own)) == 1
        faults = [event["fault"] for event in scenario.events("step.failed")]
        assert faults == (["lost"] if killed and scenario is cut else [])
    assert repo.show("main", "log") == (tmp_path / "announced").read_text() == "first\nlast\n"
    wait_until_gone([old.worker])
    wait_for(lambda: not open_runs(own_cli))


def open_runs(cli):
    """Temporal's run id for each open `Run` workflow."""
    query = "WorkflowType = 'Run' AND ExecutionStatus = 'Running'"
    listed = cli.temporal("workflow", "list", "--query", query, "--output", "json")
    assert listed.returncode == 0, listed.stderr
    executions = [each["execution"] for each in json.loads(listed.stdout or "[]")]
    return {execution["workflowId"]: execution["runId"] for execution in executions}


@pytest.mark.slow
def test_a_worker_takes_over_from_a_newer_one_whose_payloads_have_another_field(
    own_scenario, model, tmp_path
):
    scenario, newer = own_scenario, Install(tmp_path / "newer", own_scenario.cli)
    newer.append("nightcrew/core/values.py", "class TolerantValue(TolerantValue): added: int = 1")
    held = HeldReply(model, turn=1)
    newer("run", "--config", scenario.configure(), "--id", scenario.id, "--detach")
    held.reached()
    shown = scenario.cli.temporal("workflow", "show", "-w", scenario.id, "--detailed").stdout
    assert "input[0].added: 1" in shown and "result[0].added: 1" in shown

    kill(*Service(scenario.cli).processes)
    held.release()

    assert scenario.wait()["status"] == "finished"
    assert Service(scenario.cli).worker.cmdline()[0] != str(newer.python)
    assert scenario.delivered("new.txt") == "new\n"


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
