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
from tests.support.paths import ROOT
from tests.support.workspaces import Sleepers, TaskFiles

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
        task_files = TaskFiles(repo, setup=setup, variables=variables)
        assert b"Connection refused" in task_files.attempt(connect).output
    assert task_files.bash("cat seen; echo $PIP_INDEX_URL$TEST_KEY") == "index\n\n"


def test_a_command_can_serve_on_its_own_loopback(repo):
    script = "import socket as s; l = s.create_server(('localhost', 0)); "
    script += "s.create_connection(l.getsockname()); print('connected')"
    task_files = TaskFiles(repo, variables={"PATH": PATH})
    assert task_files.bash(f"python3 -c {shlex.quote(script)}") == "connected\n"


def test_a_shown_folder_still_hides_the_home_and_the_journal_within_it(repo, tmp_path):
    wide = tmp_path / "wide"
    for name in ("open", "user/note", "user/data/asked", "state/journal.db"):
        write(wide / name, "x")
    tool = program(wide / "user/.cargo/bin/greet", "echo hello")
    variables = {"HOME": str(wide / "user"), "PATH": f"{tool.parent}{os.pathsep}{PATH}"}
    read = (str(wide), str(wide / "user/data"))
    task_files = TaskFiles(repo, state=wide / "state", variables=variables, read=read)
    listing = task_files.bash(f"greet; cd {wide}; touch user/x 2>/dev/null; find . -type f | sort")
    assert listing.split() == ["hello", "./open", "./user/.cargo/bin/greet", "./user/data/asked"]


def test_a_home_that_is_asked_for_is_shown_without_the_journal(repo, tmp_path):
    user = write(tmp_path / "user/note", "x").parent
    write(user / "state/journal.db", "x")
    task_files = TaskFiles(
        repo, state=user / "state", variables={"HOME": str(user)}, read=(str(user),)
    )
    assert task_files.bash(f"cd {user}; find . -type f") == "./note\n"


def test_the_loaders_variables_act_only_inside_the_sandbox(repo):
    output = TaskFiles(repo, env={"LD_DEBUG": "files"}).bash("echo $LD_DEBUG")
    assert "\nfiles\n" in output and "bwrap" not in output


def test_a_home_on_path_is_not_shown(repo, tmp_path):
    note = write(tmp_path / "user/note", PRIVATE)
    (tmp_path / "bin").symlink_to(note.parent)
    path = os.pathsep.join([str(note.parent), str(tmp_path / "bin"), PATH])
    task_files = TaskFiles(repo, variables={"HOME": str(note.parent), "PATH": path})
    assert task_files.attempt(f"cat {note} {tmp_path}/bin/note").output.count(b"No such file") == 2


@pytest.mark.parametrize(("path", "why"), [("/tmp", "would cover"), ("state", "never shown")])
def test_a_path_that_cannot_be_shown_is_refused(repo, tmp_path, path, why):
    with pytest.raises(Unavailable, match=why):
        TaskFiles(repo, read=(str(tmp_path / path),)).bash(":")


@pytest.mark.parametrize("kind", ["bubblewrap", "none"])
def test_nothing_outlives_its_command_even_in_a_session_of_its_own(repo, kind):
    task_files = TaskFiles(repo, kind=kind)
    with Sleepers() as sleepers:
        sleep = sleepers.command
        start = f"{sleep} & setsid sh -c 'touch up; exec {sleep}' & timeout 900 {sleep} &"
        task_files.bash(f"{start} until rm up; do sleep 0.05; done")
        assert task_files.attempt(f"{start} wait", limit=0.5).end == "timed_out"
        wait_for(lambda: not sleepers.alive(), 30)
    assert not task_files.rebuilt


def test_with_no_sandbox_a_command_dies_with_the_process_that_ran_it(repo):
    with Sleepers() as sleepers:
        script = (
            "import pathlib, sys, types; from tests.support.workspaces import TaskFiles\n"
            "TaskFiles(types.SimpleNamespace(path=pathlib.Path(sys.argv[1])), kind='none')"
            ".bash(sys.argv[2])"
        )
        command = [sys.executable, "-c", script, repo.path, f"{sleepers.command} & wait"]
        with subprocess.Popen(command, cwd=ROOT) as runner:
            try:
                wait_for(sleepers.alive)
            finally:
                runner.kill()
        wait_for(lambda: not sleepers.alive(), 30)
