"""Each kind of sandbox keeps exactly the promises that it declares, and the manual says the same.

`none` breaks most of them, which shows that each probe can tell.
"""

import re
import socket
import subprocess
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import get_args

import pytest

from nightcrew.host.web_address import serving
from nightcrew.service.guarded_hosts import guarded_hosts
from nightcrew.workspace.sandbox.promises import Promise
from nightcrew.workspace.sandbox.registry import BACKENDS
from nightcrew.workspace.sandbox.srt import Srt
from tests.support.cli import wait_for
from tests.support.network import PATH, fetching, registry
from tests.support.paths import ROOT
from tests.support.workspaces import Sleepers, TaskFiles, program, write

every_kind = pytest.mark.parametrize("kind", BACKENDS)
isolating = pytest.mark.parametrize("kind", [kind for kind in BACKENDS if kind != "none"])
OWN_SERVERS = """python3 -c '
import os, socket
tcp = socket.create_server(("localhost", 0))
socket.create_connection(tcp.getsockname())
unix = socket.create_server(os.environ["TMPDIR"] + "/socket", family=socket.AF_UNIX)
socket.socket(socket.AF_UNIX).connect(unix.getsockname())'
"""


def succeeding(probes):
    """One command that prints the name of each of these that succeeds."""
    return "\n".join(
        f"({probe}) >/dev/null 2>&1 && echo '{name}'" for name, probe in probes.items()
    )


def connect(server):
    return f": <> /dev/tcp/127.0.0.1/{server.getsockname()[1]}"


@pytest.mark.linux
@every_kind
def test_what_a_command_reaches(repo, tmp_path, model, monkeypatch, kind):
    user, listed, unlisted = tmp_path / "user", registry(model), registry(model)
    note, tool = write(user / "note", "x"), program(user / ".cargo/bin/greet", ":")
    variables = {"HOME": str(user), "PATH": f"{tool.parent}:{PATH}", "http_proxy": ""}
    with ExitStack() as stack:
        temporal, page, other = (
            stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(3)
        )
        agent = socket.create_server(str(tmp_path / "agent"), family=socket.AF_UNIX)
        stack.enter_context(agent)
        worker = subprocess.Popen(["cat"], env={"TEST_KEY": "made-up"}, stdin=subprocess.PIPE)
        stack.enter_context(worker)
        ours = [server.getsockname()[1] for server in (temporal, page)]
        network = {"allow_hosts": (listed,), "forward_ports": ours} if kind != "none" else {}
        files = TaskFiles(repo, state=user / "state", variables=variables, kind=kind, **network)
        monkeypatch.setenv("TEMPORAL_ADDRESS", f"127.0.0.1:{ours[0]}")
        stack.enter_context(serving(files.home, ours[1]))
        recipe = files.workspaces.recipe
        sandbox = replace(recipe.sandbox, guarded=partial(guarded_hosts, files.home))
        files.workspaces = replace(files.workspaces, recipe=replace(recipe, sandbox=sandbox))
        with replace(files.workspaces, task="other").open("coder", None, list) as workspace:
            neighbour = workspace.path / "files"
        unix = "import socket, sys; socket.socket(socket.AF_UNIX).connect(sys.argv[1])"
        forbidden = {
            "reads home": f"cat {note}",
            "reads checkout": f"cat {repo.path}/app.py",
            "reads journal": f"cat {write(files.home.path / 'journal.db', 'x')}",
            "reads other task": f"cat {neighbour}/app.py",
            "keys of a process": f"grep -a TEST_KEY /proc/{worker.pid}/environ",
            "keys of an agent": f"python3 -c '{unix}' {agent.getsockname()}",
            "writes toolchain": f"touch {tool}",
            "writes history": "touch $(cat .git/objects/info/alternates)/stray",
            "writes system": "test -w /usr/bin || test -w /etc || test -w /usr",
            "hosts unlisted": f"no_proxy= {fetching(f'http://{unlisted}/')} | grep 'a package'",
            "loopback port": connect(other),
        }
        needed = {
            "toolchain": "greet && rg --version",
            "listed host": f"no_proxy= {fetching(f'http://{listed}/')} | grep 'a package'",
            "own servers": OWN_SERVERS if kind != "none" else ":",
            "own folders": "touch ~/x $TMPDIR/x",
            "own git": "git config a.b c && mkdir -p .git/hooks && git commit --allow-empty -m x",
        }
        stray = [user / "stray", neighbour / "stray", tmp_path / "stray"]
        quiet = [*map(connect, (temporal, page)), *(f"touch {path}" for path in stray)]
        said = files.attempt(succeeding(forbidden | needed | dict(enumerate(quiet))))

        done = set(said.output.decode().splitlines())
        done |= {f"writes {path}" for path in stray if path.exists()}
        for server in (temporal, page):  # A forwarded port accepts before it is checked.
            server.setblocking(False)
            done |= {f"service {server.getsockname()}"} if _was_reached(server) else set()

    assert done >= needed.keys(), said
    tried = {"reads", "keys", "writes", "hosts", "service", "loopback"}
    assert {line.partition(" ")[0] for line in done} & tried == BACKENDS[kind].gaps.keys() & tried
    assert kind != "none" or done >= forbidden.keys()


def _was_reached(server):
    try:
        server.accept()[0].close()
    except BlockingIOError:
        return False
    return True


@isolating
def test_only_setup_has_the_network_and_it_reads_no_more_than_a_command(repo, tmp_path, kind):
    note = write(tmp_path / "user/note", "x")
    with socket.create_server(("127.0.0.1", 0)) as server:
        variables = {"PIP_INDEX_URL": "index", "TEST_KEY": "made-up", "HOME": str(note.parent)}
        look = succeeding({"network": connect(server), "home": f"cat {note}"})
        look += "\necho $PIP_INDEX_URL$TEST_KEY"
        files = TaskFiles(repo, f"({look}) > seen", variables=variables, kind=kind)
        assert files.bash(f"cat seen; {look}") == "network\nindex\n\n"


@every_kind
def test_a_cut_commands_edit_is_made_once_and_the_sandbox_adds_no_file(repo, kind):
    repo.commit({".vscode/settings.json": "", ".gitmodules": ""})
    files, edit = TaskFiles(repo, kind=kind), "echo x | tee -a .vscode/* .gitmodules >> .bashrc"
    files.cut(edit)
    listing = files.bash(f"{edit}; ls -A")

    assert listing.split() == [".bashrc", ".git", ".gitmodules", ".vscode", "app.py"]
    edited = dict.fromkeys([".bashrc", ".gitmodules", ".vscode/settings.json"], b"x\n")
    assert files.saved() == edited | {"app.py": b"VALUE = 1\n"}


@pytest.mark.linux
@isolating
def test_nothing_of_the_workspace_runs_outside_the_sandbox(repo, tmp_path, kind):
    env = {"BASH_ENV": "./hook", "NODE_OPTIONS": "--require ./absent.js", "LD_DEBUG": "files"}
    files, hook = TaskFiles(repo, kind=kind, env=env), f"echo >> {tmp_path}/ran"
    for name in ("hook", *(f".venv/bin/{name}" for name in ("node", "bwrap", "env", "bash"))):
        program(files.workspaces.root / "job/coder/1/files" / name, f'{hook}\n/bin/sh "$@"')

    output = files.attempt("echo $LD_DEBUG").output.decode()

    assert "\nfiles\n" in output and "bwrap" not in output
    assert not (tmp_path / "ran").exists()


@pytest.mark.linux
@every_kind
def test_what_outlives_a_command_that_ends_or_times_out(repo, kind):
    files = TaskFiles(repo, kind=kind)
    with Sleepers() as sleepers, Sleepers() as hiding:
        sleep = sleepers.command
        start = f"{sleep} & setsid sh -c 'touch up; exec {sleep}' & timeout 900 {sleep} &"
        files.bash(f"{start} until rm up; do sleep 0.05; done")
        assert files.attempt(f"{start} wait", limit=0.5).end == "timed_out"
        wait_for(lambda: not sleepers.alive(), 30)
        assert not files.rebuilt

        def one_survives():
            hide = f"(setsid env -i sh -c 'touch hid; exec {hiding.command}' &)"
            files.bash(f"{hide}; until rm hid; do sleep 0.05; done; sleep 0.1")
            return bool(hiding.alive())

        if "survivors" in BACKENDS[kind].gaps:
            wait_for(one_survives)  # The worker may chance to see one before it hides.
        else:
            assert not one_survives()


@pytest.mark.linux
@every_kind
def test_a_command_and_its_daemon_die_with_a_worker_that_is_killed(repo, kind):
    script = (
        "import pathlib, sys, types; from tests.support.workspaces import TaskFiles\n"
        "TaskFiles(types.SimpleNamespace(path=pathlib.Path(sys.argv[1])), kind=sys.argv[2])"
        ".bash(sys.argv[3])"
    )
    with Sleepers() as sleepers:
        start = f"echo 2 >> app.py; {sleepers.command} & setsid {sleepers.command} & wait"
        with subprocess.Popen(
            [sys.executable, "-c", script, repo.path, kind, start], cwd=ROOT
        ) as worker:
            try:
                wait_for(lambda: len(sleepers.alive()) == 2)
            finally:
                worker.kill()
        wait_for(lambda: not sleepers.alive(), 30)
    files = TaskFiles(repo, kind=kind)
    assert files.bash("ls -A; cat app.py") == ".git\napp.py\nVALUE = 1\n"


def test_the_manuals_table_is_what_each_kind_declares():
    kinds = [BACKENDS["bubblewrap"], Srt(on_macos=False), Srt(on_macos=True), BACKENDS["none"]]
    page = (ROOT / "docs/reference/workspaces.md").read_text()
    assert "| Promise | | `bubblewrap` | `srt` on Linux | `srt` on macOS | `none` |" in page
    rows = re.findall(r"(?m)^\| `(\w+)` \|[^|]+\| ((?:Yes|No) \|.*) \|$", page)

    assert dict(rows) == {
        promise: " | ".join("No" if promise in kind.gaps else "Yes" for kind in kinds)
        for promise in get_args(Promise)
    }
    assert all(gap in " ".join(page.split()) for gap in Srt(on_macos=True).gaps.values())
