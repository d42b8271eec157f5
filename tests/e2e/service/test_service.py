"""The embedded service and the person at the keyboard."""

import fcntl
import json
import os
import pty
import select
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import termios
import urllib.request
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.cli import NIGHTCREW, Cli, Scenario, wait_for
from tests.support.model_server import SUBMIT, bash, plays, refuse
from tests.support.processes import (
    Gate,
    HeldReply,
    alive,
    kill,
    processes_in,
    running,
    taken_port,
    wait_until_gone,
)
from tests.support.service import WORKER, Service, port_of, temporal_server
from tests.support.soak import first_in_ci

SUPERVISOR = "nightcrew.service.embedded.supervisor"


def was_called(listener):
    return bool(select.select([listener], [], [], 0)[0])


def run_command(scenario):
    return ("run", "--config", scenario.configure(), "--id", scenario.id)


# --- What the shell hands over


@pytest.mark.slow
def test_a_key_and_a_path_set_after_the_start_are_used_and_no_key_is_stored(
    scenario, model, tmp_path
):
    service = Service(scenario.cli)
    tool = tmp_path / "toolchain/bin/project-tests"
    tool.parent.mkdir(parents=True)
    tool.write_text("#!/bin/sh\nenv\n")
    tool.chmod(0o755)
    path = {"PATH": f"{tool.parent}{os.pathsep}{os.environ['PATH']}"}
    stale, fresh = "sk-stale-0123456789", "sk-fresh-0123456789"
    work = plays(bash("env > new.txt"), SUBMIT)
    model.respond = lambda request: (
        work(request)
        if request.headers["authorization"] == f"Bearer {fresh}"
        else refuse(401, f"Incorrect API key provided: {stale}", code="invalid_api_key")
    )
    scenario.configure(model=model.settings(api_key_env="LATE_KEY"), test="true && project-tests")

    assert scenario.run(code=3, env={"LATE_KEY": stale})["requests"][0]["kind"] == "provider"
    assert model.requests[0].headers["authorization"] == f"Bearer {stale}"
    scenario.cli("resume", scenario.id, env={"LATE_KEY": fresh} | path)
    scenario.wait()

    assert Service(scenario.cli).processes == service.processes
    stored = {"branch": scenario.delivered("new.txt").encode()}
    stored["conversations"] = b"".join(request.body for request in model.requests)
    stored["log"] = scenario.cli("log", scenario.id, "--json").stdout.encode()
    for file in filter(Path.is_file, scenario.cli.home.rglob("*")):
        with suppress(FileNotFoundError):
            stored[file.name] = file.read_bytes()
    assert scenario.id.encode() in stored["temporal.db"] + stored["temporal.db-wal"]
    for key in (stale, fresh):
        assert not [name for name, data in stored.items() if key.encode() in data]


@pytest.mark.slow
def test_a_handed_key_outlives_the_worker_and_the_server_never_has_one(own_scenario, model):
    service = Service(own_scenario.cli, env={"MY_KEY": "sk-earlier"})
    reply = HeldReply(model, turn=1)
    own_scenario.start(env={"MY_KEY": "sk-later"}, model=model.settings(api_key_env="MY_KEY"))
    reply.reached()

    kill(service.worker)
    reply.release()
    own_scenario.wait()

    assert {request.headers["authorization"] for request in model.requests} == {"Bearer sk-later"}
    assert "MY_KEY" not in service.server.environ()


@pytest.mark.slow
def test_modules_in_the_current_folder_do_not_shadow_ours(own_scenario, tmp_path):
    for name in ("worker.py", "workflows/__init__.py", "activities/__init__.py", "nightcrew.py"):
        for folder in (tmp_path, own_scenario.cli.home):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text("raise SystemExit('shadowed')\n")

    own_scenario.run()

    with running(own_scenario.cli, "worker", stderr=subprocess.STDOUT) as worker:
        assert "Working on task queue nightcrew" in worker.stdout.readline()


# --- Starting and ending


def test_the_web_ui_answers_at_once(own_cli):
    service = Service(own_cli)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    assert b"<html" in direct.open(service.ui).read()
    namespace = json.load(direct.open(f"{service.ui}/api/v1/namespaces/default"))
    assert namespace["config"]["workflowExecutionRetentionTtl"] == f"{30 * 24 * 3600}s"


@pytest.mark.slow
def test_commands_that_start_at_once_share_one_service_and_down_ends_it(own_cli):
    with ExitStack() as stack:
        commands = [stack.enter_context(running(own_cli, "up", "--json")) for _ in range(3)]
        answers = [json.loads(command.communicate()[0]) for command in commands]

    assert answers[0] == answers[1] == answers[2]
    service = Service(own_cli)
    assert processes_in(own_cli.home) >= set(service.processes)
    assert len({os.getpgid(process.pid) for process in processes_in(own_cli.home)}) == 1
    own_cli("down")
    assert not processes_in(own_cli.home)
    assert not [log for log in own_cli.home.rglob("*.db-wal") if log.stat().st_size]
    assert "not running" in own_cli("down").stderr


@pytest.mark.slow
def test_a_command_killed_while_it_starts_the_service_does_not_fail_the_next(own_cli):
    def supervisors():
        with suppress(psutil.NoSuchProcess):
            return [p for p in processes_in(own_cli.home) if SUPERVISOR in p.cmdline()]
        return []

    with running(own_cli, "up"):
        early = wait_for(supervisors)[0]
        early.suspend()
    with running(own_cli, "up") as second:
        wait_for(lambda: len(supervisors()) > 1 or (own_cli.home / "service/service.json").exists())
        early.resume()
        assert second.wait() == 0

    own_cli("down")
    wait_for(lambda: not processes_in(own_cli.home))


def test_down_ends_processes_that_a_dying_supervisor_had_no_time_to_record(own_cli):
    first = Service(own_cli)
    record = own_cli.home / "service/service.json"
    before = record.read_bytes()
    kill(first.worker)
    second = Service(own_cli)
    kill(second.supervisor)
    record.write_bytes(before)

    own_cli("down")

    survivors = list(filter(alive, second.processes))
    kill(*survivors)
    assert not survivors


def test_two_homes_never_share_a_service(cli, tmp_path):
    other = Cli(tmp_path / ("a long name, with spaces & accents é?#%20" * 3))
    ours = Service(cli)
    try:
        theirs = Service(other)
    finally:
        other("down")

    assert {ours.address, ours.ui}.isdisjoint({theirs.address, theirs.ui})
    assert not any(map(alive, theirs.processes))
    assert all(map(alive, ours.processes))


def test_the_default_home_leaves_port_7233_to_whoever_has_it(own_cli, tmp_path):
    own_cli.env |= {"NIGHTCREW_HOME": "", "XDG_DATA_HOME": str(tmp_path / "data")}
    with ExitStack() as stack:
        listeners = []
        with suppress(OSError):  # Someone has it already, which serves as well.
            listeners.append(stack.enter_context(taken_port(7233)))

        service = Service(own_cli)

        assert Path(service.worker.cwd()) == tmp_path / "data/nightcrew"
        assert port_of(service.address) != 7233
        assert not any(map(was_called, listeners))


@pytest.mark.slow
def test_a_run_moves_on_when_a_stranger_takes_the_dead_servers_port(own_scenario, model):
    reply, next_reply = HeldReply(model, turn=0), HeldReply(model, turn=1)
    with running(own_scenario.cli, *run_command(own_scenario), stderr=subprocess.PIPE) as command:
        reply.reached()
        first = Service(own_scenario.cli)
        command.send_signal(signal.SIGSTOP)  # It learns of the move and the termination at once.
        first.supervisor.suspend()
        kill(first.server, first.relay)
        with taken_port(port_of(first.address)) as stranger:
            first.supervisor.resume()
            assert Service(own_scenario.cli).address != first.address
            reply.release()
            next_reply.reached()
            own_scenario.cli.temporal("workflow", "terminate", "-w", own_scenario.id)
            command.send_signal(signal.SIGCONT)

            assert "The workflow has ended" in command.communicate(timeout=90)[1]
            assert not was_called(stranger)


def test_a_damaged_temporal_database_is_named_with_the_way_on(own_cli):
    (own_cli.home / "temporal").mkdir(parents=True)
    (own_cli.home / "temporal/temporal.db").write_text("not a database " * 100)

    assert f"delete {own_cli.home / 'temporal'}" in own_cli("up", code=2).stderr
    assert not processes_in(own_cli.home)


@pytest.mark.slow
def test_status_says_why_a_server_that_died_cannot_start_again(own_scenario, model):
    cli, model.respond = own_scenario.cli, plays(bash("sleep 600"))
    own_scenario.start()
    (server := Service(cli).server).suspend()
    for file in (cli.home / "temporal").glob("temporal.db*"):
        file.unlink()
    (cli.home / "temporal/temporal.db").write_text("not a database " * 100)
    kill(server)

    wait_for(lambda: "will not start again" in cli("status", own_scenario.id).stderr)
    assert "not a database" in cli("status").stderr


@pytest.mark.slow
def test_a_follower_says_why_the_worker_cannot_start(own_scenario):
    obstacle = own_scenario.cli.home / "service/workers"
    obstacle.parent.mkdir(parents=True)
    obstacle.touch()

    with running(own_scenario.cli, *run_command(own_scenario), stderr=subprocess.PIPE) as command:
        assert any("keeps failing" in line and str(obstacle) in line for line in command.stderr)
        obstacle.unlink()
        command.communicate()

    assert command.returncode == 0


@pytest.mark.parametrize("folder", first_in_ci(["service", "."]))
def test_deleting_the_home_or_its_service_folder_ends_its_service(own_cli, tmp_path, folder):
    service = Service(own_cli)

    (own_cli.home / folder).rename(tmp_path / "trash")

    wait_until_gone(service.processes)


@pytest.mark.slow
def test_down_ends_a_follower_and_up_carries_on_even_without_temporals_files(own_scenario, model):
    cli, reply = own_scenario.cli, HeldReply(model, turn=1)
    with running(cli, *run_command(own_scenario), stderr=subprocess.PIPE) as command:
        reply.reached()
        cli("down")
        assert "The service was taken down" in command.communicate()[1]
    assert command.returncode == 3
    assert not processes_in(cli.home)
    shutil.rmtree(cli.home / "temporal")
    reply.release()

    cli("up")

    wait_for(lambda: own_scenario.status()["status"] == "finished")
    assert own_scenario.delivered("new.txt") == "new\n"


# --- The terminal


@contextmanager
def in_a_terminal(cli, *args):
    """The command, and the keyboard and screen of its controlling terminal."""

    def take_the_terminal():
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.

    ours, theirs = pty.openpty()
    options = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    options |= {"start_new_session": True, "preexec_fn": take_the_terminal}
    with (
        os.fdopen(ours, "r+b", buffering=0) as terminal,
        running(cli, *args, env={"TERM": "xterm"}, **options) as command,
    ):
        os.close(theirs)
        yield command, terminal


def read_until(terminal, text):
    screen = b""
    while text.encode() not in screen:
        screen += terminal.read(2**16)


@pytest.mark.slow
def test_ctrl_c_pauses_the_run_and_says_how_to_resume(own_scenario, model):
    reply = HeldReply(model, turn=0)
    with in_a_terminal(own_scenario.cli, *run_command(own_scenario)) as (command, terminal):
        read_until(terminal, "coding")
        reply.reached()
        terminal.write(b"\x03")
        read_until(terminal, f"nightcrew resume {own_scenario.id}")
        assert command.wait() == 3
    reply.release()

    assert own_scenario.wait(code=3)["status"] == "paused"
    assert len(model.requests) == 1
    own_scenario.cli("resume", own_scenario.id)
    own_scenario.wait()
    assert not own_scenario.events("step.failed")


@pytest.mark.slow
def test_closing_the_terminal_leaves_the_run_working(own_scenario, model):
    reply = HeldReply(model, turn=0)
    with in_a_terminal(own_scenario.cli, *run_command(own_scenario)) as (command, terminal):
        read_until(terminal, "coding")
        terminal.close()
        command.wait()
    reply.release()

    wait_for(lambda: own_scenario.status()["status"] == "finished")
    assert own_scenario.delivered("new.txt") == "new\n"


# --- A full disk


class CliOnASmallDisk(Cli):
    """Its home is on a tmpfs, in the mount namespace of the process `holder`."""

    def __init__(self, disk, holder):
        super().__init__(disk / "home")
        self.disk = Path(f"/proc/{holder}/root{disk}")
        self._enter = ["nsenter", f"--target={holder}", "-U", "-m", "--preserve-credentials"]

    def __call__(self, *args, code=0, env=None):
        command = [*self._enter, NIGHTCREW, *map(str, args)]
        done = subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=280)
        assert code in (None, done.returncode), done.stdout + done.stderr
        return done

    def status(self, run):
        return self.json("status", run)

    def events(self, run, kind=None):
        events = map(json.loads, self("log", run, "--json").stdout.splitlines())
        return [event for event in events if kind in (None, event["kind"])]

    def fill(self):
        with (self.disk / "filler").open("ab", buffering=0) as filler, suppress(OSError):
            while filler.write(bytes(2**20)):
                pass
        assert shutil.disk_usage(self.disk).free < 2**20

    def make_room(self):
        (self.disk / "filler").unlink()


@pytest.fixture
def cramped(tmp_path, repo, model):
    (disk := tmp_path / "disk").mkdir()
    mount = f"mount -t tmpfs -o size=128m small {disk} && echo mounted && cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["unshare", "-r", "-m", "sh", "-c", mount], **pipes) as holder:
        assert holder.stdout.readline() == b"mounted\n"
        cli = CliOnASmallDisk(disk, holder.pid)
        yield Scenario(cli, repo, model)
        cli("down")


@pytest.mark.slow
def test_a_run_waits_out_a_full_disk_and_says_why(cramped, model, tmp_path):
    scenario, cli, gate = cramped, cramped.cli, Gate(tmp_path / "gates", "tool")
    model.respond = plays(
        bash(f"echo before >> log.txt; {gate.command}; echo after | tee -a log.txt new.txt"), SUBMIT
    )
    scenario.start(sandbox={"read": [str(tmp_path / "gates")]})
    shell = gate.reached()

    cli.fill()
    gate.open()
    wait_until_gone(shell)
    status = scenario.status()
    assert (status["status"], "is full" in status["reason"]) == ("running", True)
    assert "is full" in cli("run", "--config", scenario.config, "--id", "another", code=2).stderr
    cli.make_room()
    scenario.wait()

    assert scenario.delivered("log.txt") + scenario.delivered("new.txt") == "before\nafter\nafter\n"
    assert "No space" not in model.of("coder")[-1].text
    cli("down")
    shutil.copytree(cli.disk / "home", tmp_path / "copy", ignore=lambda *_: ["service", "caches"])
    with closing(sqlite3.connect(tmp_path / "copy/journal.db")) as journal:
        assert journal.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


@pytest.mark.slow
def test_an_agent_that_fills_the_disk_is_stopped_and_goes_on(cramped, model):
    model.respond = plays(bash("yes > big"), bash("echo new > new.txt"), SUBMIT)

    cramped.run()

    assert "was stopped for using" in model.of("coder")[-1].results[0]
    assert cramped.repo.files(cramped.branch()) == ["app.py", "new.txt"]


@pytest.mark.slow
def test_a_reply_that_arrives_on_a_full_disk_is_not_bought_again(cramped, model):
    scenario, cli, reply = cramped, cramped.cli, HeldReply(model, turn=1)
    scenario.start()
    reply.reached()
    worker = Service(cli).worker

    cli.fill()
    reply.release()
    port = port_of(model.url)
    wait_for(lambda: port not in [s.raddr.port for s in worker.net_connections() if s.raddr])
    assert len(scenario.events("model.replied")) == 1
    cli.make_room()
    scenario.wait()

    assert len(model.of("coder")) == 2


@pytest.mark.slow
def test_a_full_disk_neither_ends_the_supervision_nor_hinders_down(cramped, model):
    scenario, cli, reply = cramped, cramped.cli, HeldReply(model, turn=1)
    scenario.start()
    reply.reached()
    service = Service(cli)
    before = set(service.supervisor.children())

    cli.fill()
    kill(service.worker)
    successors = wait_for(lambda: set(service.supervisor.children()) - before)
    cli("down")

    assert not any(map(alive, [*service.processes, *before, *successors]))
    cli.fill()
    up = cli("up", code=None)
    assert up.returncode == 0 or "is full" in up.stderr
    cli("down")
    assert not processes_in(cli.home)
    cli.make_room()
    reply.release()
    scenario.wait()


# --- Somebody's own server


@pytest.mark.slow
def test_temporal_address_uses_that_server_and_worker_py_serves_it(own_scenario, model):
    scenario, cli = own_scenario, own_scenario.cli
    with temporal_server(cli) as address:
        cli.env |= {"TEMPORAL_ADDRESS": address, "TEMPORAL_NAMESPACE": "team"}
        cli.env |= {"NIGHTCREW_TASK_QUEUE": "nights"}
        scenario.configure(model=model.settings(api_key_env="MY_KEY"))

        assert "No worker serves `nights`" in cli(*run_command(scenario), "--detach").stderr
        with running(cli, WORKER, program=sys.executable, env={"MY_KEY": "sk-workers"}):
            scenario.wait()

    assert scenario.delivered("new.txt") == "new\n"
    assert model.requests[0].headers["authorization"] == "Bearer sk-workers"
    assert address in cli("up", code=2).stderr
    assert not (cli.home / "temporal").exists()


def test_a_server_that_cannot_be_reached_is_named_and_never_replaced(own_scenario):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{deaf.getsockname()[1]}"
        for command in (run_command(own_scenario), ["worker"]):
            refusal = own_scenario.cli(*command, code=2, env={"TEMPORAL_ADDRESS": address})
            assert f"Cannot reach Temporal at {address}" in refusal.stderr

    assert not (own_scenario.cli.home / "temporal").exists()
