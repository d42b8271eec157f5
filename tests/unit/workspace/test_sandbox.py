import os
import shlex
import socket
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

from nightcrew.core.errors import Unavailable
from nightcrew.core.settings import SandboxSettings
from nightcrew.workspace.sandbox.registry import BACKENDS
from nightcrew.workspace.sandbox.sandbox import Sandbox
from tests.support.cli import wait_for
from tests.support.model_server import SUBMIT, Say, bash, plays
from tests.support.paths import ROOT
from tests.support.workspaces import Sleepers, Workshop

KEY = "sk-made-up-for-this-test"
PRIVATE = "the user's private note"
PYTHON = Path(sys.base_prefix, "bin/python3")
PATH = f"{PYTHON.parent}{os.pathsep}{os.environ['PATH']}"


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def program(path, script):
    write(path, f"#!/bin/sh\n{script}\n").chmod(0o755)
    return path


def test_commands_reach_no_key_home_journal_or_temporal(own_scenario, model, tmp_path):
    scenario, user = own_scenario, tmp_path / "user"
    note = write(user / "note", PRIVATE)
    tool = program(user / ".cargo/bin/greet", "echo hello from the toolchain")
    own = program(user / "bin/deploy", f"# {PRIVATE}")
    cache = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
    scenario.cli.env |= {"HOME": str(user), "XDG_CACHE_HOME": cache, "TEST_KEY": KEY}
    scenario.cli.env["PATH"] = os.pathsep.join([str(tool.parent), str(own.parent), PATH])
    host, port = scenario.cli.json("up")["address"].split(":")
    socket.create_connection((host, int(port))).close()
    journal, outside = scenario.cli.home / "journal.db", tool.parent / "planted"
    forbidden = {
        "key": "cat /proc/*/environ | grep -a 'TEST_KE[Y]='",
        "home": f"cat {note}",
        "script": f"cat {own}",
        "journal": f"head -c 6 {journal}",
        "checkout": f"cat {scenario.repo.path}/app.py",
        "toolchain": f"touch {outside}",
        "system": "test -w /usr/bin || test -w /etc || test -w /history",
        "temporal": f"(: <> /dev/tcp/{host}/{port})",
    }
    probe = "; ".join(
        f"{{ {command}; }} >/dev/null 2>&1 && echo {name}: open || echo {name}: shut"
        for name, command in forbidden.items()
    )
    shut = "".join(f"{name}: shut\n" for name in forbidden)
    calls = [
        ("bash", {"command": probe}),
        ("run_tests", {}),
        ("bash", {"command": f"greet; env; ln -s {note} link; echo x > {tmp_path}/stray"}),
        *(("read_file", {"path": str(path)}) for path in (note, journal, "link")),
        ("write_file", {"path": str(outside), "content": "x"}),
        ("edit_file", {"path": "link", "old": "private", "new": "public"}),
    ]
    coder = plays(Say(calls), SUBMIT)
    model.respond = lambda r: bash(probe) if (r.role, r.turn) == ("reviewer", 0) else coder(r)

    scenario.run(test=probe, model=model.settings(api_key_env="TEST_KEY"))

    probed, tested, shown, *file_tools = model.of("coder")[-1].results
    for result in (probed, tested, model.of("reviewer")[-1].results[0]):
        assert result.startswith(shut)
    assert "hello from the toolchain" in shown
    assert [result[:13] for result in file_tools] == ["Error: Cannot"] * 5
    for request in model.requests:
        assert KEY in request.headers["authorization"]
        assert KEY not in request.text
        assert PRIVATE not in request.text
    assert note.read_text() == PRIVATE
    assert not outside.exists()
    assert not (tmp_path / "stray").exists()


def test_the_settings_and_the_registry_name_the_same_kinds():
    assert set(get_args(SandboxSettings.model_fields["kind"].annotation)) == set(BACKENDS)


def test_an_unknown_kind_counts_as_no_sandbox_and_runs_nothing(tmp_path):
    settings = SandboxSettings.model_construct(kind="unknown")

    assert not settings.isolated
    with pytest.raises(Unavailable, match="no sandbox `unknown`"):
        Sandbox(settings, {}, tmp_path, tmp_path).launch(tmp_path, 0, ["true"])


def test_only_setup_has_the_network_and_its_settings(repo):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f": <> /dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        variables = {"PIP_INDEX_URL": "index", "TEST_KEY": KEY}
        setup = f"{connect} && echo $PIP_INDEX_URL$TEST_KEY > seen"
        shop = Workshop(repo, setup=setup, variables=variables)
        assert b"Connection refused" in shop.attempt(connect).output
    assert shop.bash("cat seen; echo $PIP_INDEX_URL$TEST_KEY") == "index\n\n"


def test_a_command_can_serve_on_its_own_loopback(repo):
    script = "import socket as s; l = s.create_server(('localhost', 0)); "
    script += "s.create_connection(l.getsockname()); print('connected')"
    shop = Workshop(repo, variables={"PATH": PATH})
    assert shop.bash(f"python3 -c {shlex.quote(script)}") == "connected\n"


@pytest.mark.parametrize("kind", ["bubblewrap", "none"])
@pytest.mark.slow
def test_a_virtualenv_made_by_setup_runs_the_code_of_each_copy(scenario, model, kind):
    setup = """
        python3 -m venv --without-pip env
        echo $PWD > $(echo env/lib/*/site-packages)/project.pth
        printf '#!%s -I\\nimport app; print("value", app.VALUE)' $PWD/env/bin/python > env/bin/value
        chmod +x env/bin/value
    """
    command = "echo 'VALUE = 22' > app.py; env/bin/value"
    model.respond = plays(bash(command), SUBMIT)
    test = "env/bin/value | grep 'value 22'"
    scenario.run(setup=setup, test=test, sandbox={"kind": kind}, env={"PATH": PATH})
    assert model.of("coder")[1].results[0].startswith("value 22\n")
    assert scenario.repo.files(scenario.branch()) == ["app.py"]


def test_sandbox_read_and_env_reach_the_coder_and_the_tests(scenario, model, tmp_path):
    data = write(tmp_path / "data/table", "rows\n")
    write(tmp_path / "beside", PRIVATE)
    command = f"cat $DATA > copy; echo $LEVEL >> copy; echo x > $DATA; cat {tmp_path}/beside"
    model.respond = plays(bash(command), SUBMIT)
    sandbox = {"read": ["data"], "env": {"DATA": str(data), "LEVEL": 3}}
    scenario.run(test="grep rows $DATA", sandbox=sandbox)
    [result] = model.of("coder")[1].results
    assert "Read-only file system" in result
    assert "beside: No such file" in result
    assert (scenario.delivered("copy"), data.read_text()) == ("rows\n3\n", "rows\n")


def test_a_shown_folder_still_hides_the_home_and_the_journal_within_it(repo, tmp_path):
    wide = tmp_path / "wide"
    for name in ("open", "user/note", "user/data/asked", "state/journal.db"):
        write(wide / name, "x")
    tool = program(wide / "user/.cargo/bin/greet", "echo hello")
    variables = {"HOME": str(wide / "user"), "PATH": f"{tool.parent}{os.pathsep}{PATH}"}
    read = (str(wide), str(wide / "user/data"))
    shop = Workshop(repo, state=wide / "state", variables=variables, read=read)
    listing = shop.bash(f"greet; cd {wide}; touch user/x 2>/dev/null; find . -type f | sort")
    assert listing.split() == ["hello", "./open", "./user/.cargo/bin/greet", "./user/data/asked"]


def test_a_home_that_is_asked_for_is_shown_without_the_journal(repo, tmp_path):
    user = write(tmp_path / "user/note", "x").parent
    write(user / "state/journal.db", "x")
    shop = Workshop(repo, state=user / "state", variables={"HOME": str(user)}, read=(str(user),))
    assert shop.bash(f"cd {user}; find . -type f") == "./note\n"


def test_the_loaders_variables_act_only_inside_the_sandbox(repo):
    output = Workshop(repo, env={"LD_DEBUG": "files"}).bash("echo $LD_DEBUG")
    assert "\nfiles\n" in output and "bwrap" not in output


def test_a_home_on_path_is_not_shown(repo, tmp_path):
    note = write(tmp_path / "user/note", PRIVATE)
    (tmp_path / "bin").symlink_to(note.parent)
    path = os.pathsep.join([str(note.parent), str(tmp_path / "bin"), PATH])
    shop = Workshop(repo, variables={"HOME": str(note.parent), "PATH": path})
    assert shop.attempt(f"cat {note} {tmp_path}/bin/note").output.count(b"No such file") == 2


@pytest.mark.parametrize(("path", "why"), [("/tmp", "would cover"), ("state", "never shown")])
def test_a_path_that_cannot_be_shown_is_refused(repo, tmp_path, path, why):
    with pytest.raises(Unavailable, match=why):
        Workshop(repo, read=(str(tmp_path / path),)).bash(":")


@pytest.mark.parametrize("kind", ["bubblewrap", "none"])
def test_nothing_outlives_its_command_even_in_a_session_of_its_own(repo, kind):
    shop = Workshop(repo, kind=kind)
    with Sleepers() as sleepers:
        sleep = sleepers.command
        start = f"{sleep} & setsid sh -c 'touch up; exec {sleep}' & timeout 900 {sleep} &"
        shop.bash(f"{start} until rm up; do sleep 0.05; done")
        assert shop.attempt(f"{start} wait", limit=0.5).end == "timed_out"
        wait_for(lambda: not sleepers.alive(), 30)
    assert not shop.rebuilt


def test_with_no_sandbox_a_command_dies_with_the_process_that_ran_it(repo):
    with Sleepers() as sleepers:
        script = (
            "import pathlib, sys, types; from tests.support.workspaces import Workshop\n"
            "Workshop(types.SimpleNamespace(path=pathlib.Path(sys.argv[1])), kind='none')"
            ".bash(sys.argv[2])"
        )
        command = [sys.executable, "-c", script, repo.path, f"{sleepers.command} & wait"]
        with subprocess.Popen(command, cwd=ROOT) as runner:
            try:
                wait_for(sleepers.alive)
            finally:
                runner.kill()
        wait_for(lambda: not sleepers.alive(), 30)


@pytest.mark.parametrize(
    ("bwrap", "cause"),
    [
        ("#!/bin/sh\necho 'bwrap: setting up uid map: denied' >&2; exit 1", "uid map: denied"),
        ("built for another machine", "Exec format error"),
    ],
)
def test_where_bubblewrap_fails_a_run_refuses_and_says_what_to_do(
    own_scenario, model, tmp_path, bwrap, cause
):
    write(tmp_path / "bin/bwrap", bwrap).chmod(0o755)
    env = {"PATH": f"{tmp_path / 'bin'}{os.pathsep}{PATH}"}
    done = own_scenario.cli("run", "--config", own_scenario.configure(), code=2, env=env)
    said = " ".join(done.stderr.split())
    for words in (cause, "user namespaces", 'kind = "none"'):
        assert words in said
    assert not model.requests


def test_a_bare_command_finds_the_projects_own_tools_first(scenario, model):
    model.respond = plays(bash("command -v python3 > found.txt"), SUBMIT)

    scenario.run(setup="python3 -m venv --without-pip .venv")

    assert scenario.delivered("found.txt") == "/workspace/.venv/bin/python3\n"
