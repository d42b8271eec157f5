"""The demo needs no key, says what is scripted, and survives killing its own worker."""

import os
import select
import subprocess

import pytest

from tests.support.cli import Cli
from tests.support.processes import processes_in, taken_port


@pytest.fixture
def scratch(tmp_path):
    (tmp_path / "scratch").mkdir()
    yield tmp_path / "scratch"
    for home in (tmp_path / "scratch").glob("*/home"):
        Cli(home)("down")


@pytest.fixture
def no_bubblewrap(tmp_path):
    """A PATH whose `bwrap` fails as it does where user namespaces are restricted."""
    program = tmp_path / "bin/bwrap"
    program.parent.mkdir()
    program.write_text("#!/bin/sh\necho 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    program.chmod(0o755)
    return {"PATH": f"{program.parent}{os.pathsep}{os.environ['PATH']}"}


def assert_it_went_as_told(demo, scratch):
    [home] = scratch.glob("nightcrew-demo-*/home")
    cli = Cli(home)
    statuses = {task["id"]: task["status"] for task in cli.json("status", "demo")["tasks"]}
    assert statuses == {"count": "done", "slugs": "done", "hyphens": "shelved"}
    assert "The model is scripted" in demo.stderr
    assert demo.stderr.count("kill -9") == 1
    failures = {(event["task"], event["fault"]) for event in cli.events("demo", "step.failed")}
    assert ("slugs", "lost") in failures
    assert cli("diff", "demo", "slugs").stdout.count("+- slugify() keeps accented letters.") == 1
    assert demo.stdout.count("Merged into main as") == 2
    assert not processes_in(home)
    invitation = demo.stderr.partition("To look around:")[2].replace("nightcrew web", "")
    shell = ["bash", "-ec", invitation]
    typed = subprocess.run(shell, env=cli.env | {"NIGHTCREW_HOME": ""}, capture_output=True)
    assert b"review rejected" in typed.stdout


@pytest.mark.slow
@pytest.mark.parametrize("flags", [(), ("--sandbox", "srt")], ids=["default", "srt"])
def test_the_demo_runs_in_a_sandbox_and_keeps_to_its_own_home_and_server(own_cli, scratch, flags):
    with taken_port() as theirs:
        address = f"127.0.0.1:{theirs.getsockname()[1]}"
        demo = own_cli("demo", *flags, env={"TMPDIR": str(scratch), "TEMPORAL_ADDRESS": address})
        assert not select.select([theirs], [], [], 0)[0]

    assert_it_went_as_told(demo, scratch)
    assert "no sandbox" not in demo.stderr.lower()
    assert any(scratch.glob(f"*/home/caches/*-{flags[1] if flags else 'bubblewrap'}"))
    assert not own_cli.home.exists()


@pytest.mark.slow
@pytest.mark.linux
def test_where_bubblewrap_fails_the_demo_runs_without_and_says_so(own_cli, scratch, no_bubblewrap):
    demo = own_cli("demo", env={"TMPDIR": str(scratch)} | no_bubblewrap)

    assert_it_went_as_told(demo, scratch)
    assert "No sandbox is available" in demo.stderr


@pytest.mark.linux
def test_where_bubblewrap_fails_a_real_run_refuses_and_says_what_to_do(own_scenario, no_bubblewrap):
    refusal = own_scenario.cli(
        "run", "--config", own_scenario.configure(), code=2, env=no_bubblewrap
    )

    assert "Permission denied" in refusal.stderr
    assert 'kind = "none"' in refusal.stderr
    assert not own_scenario.model.requests
