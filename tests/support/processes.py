"""Catching nightcrew in the middle of a step, and ending the processes that a test started."""

import socket
import subprocess
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from tests.support.cli import NIGHTCREW, wait_for
from tests.support.model_server import SUBMIT, bash, plays


def alive(process):
    """A zombie keeps its ports until the last of its threads has gone."""
    try:
        ended = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return process.is_running() and not ended
    except psutil.NoSuchProcess:
        return False


def wait_until_gone(processes):
    wait_for(lambda: not any(map(alive, processes)))


def kill(*processes):
    """kill -9, all at one moment: none may see another die."""
    for act in (psutil.Process.suspend, psutil.Process.kill):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                act(process)
    wait_until_gone(processes)


@contextmanager
def suspended(process):
    process.suspend()
    try:
        yield
    finally:
        with suppress(psutil.NoSuchProcess):
            process.resume()


def processes_in(folder):
    folders = {process: process.info["cwd"] or "/" for process in psutil.process_iter(["cwd"])}
    return {process for process, cwd in folders.items() if Path(cwd).is_relative_to(folder)}


@contextmanager
def running(cli, *args, program=NIGHTCREW, env=None, **options):
    """A command in the background, which does not outlive the block."""
    options = {"cwd": cli.home.parent, "stdout": subprocess.PIPE, "text": True} | options
    command = [program, *map(str, args)]
    with subprocess.Popen(command, env=cli.env | (env or {}), **options) as process:
        try:
            yield process
        finally:
            process.kill()


@contextmanager
def taken_port(port=0):
    """A port on which the test listens and never answers."""
    with socket.create_server(("127.0.0.1", port)) as listener:
        listener.setblocking(False)
        yield listener


class Gate:
    """Holds a shell command until the test opens it. Its folder goes in `sandbox.read`."""

    def __init__(self, folder, name):
        folder.mkdir(exist_ok=True)
        self.folder, self._path = folder, folder / f"{name}.open"
        self.command = f"until [ -e {self._path} ]; do sleep 0.1; done"

    def open(self):
        self._path.touch()

    def close(self):
        self._path.unlink()

    def processes(self):
        everyone = psutil.process_iter(["cmdline"])
        return [p for p in everyone if self.command in " ".join(p.info["cmdline"] or [])]

    def reached(self, but=()):
        """Wait until a command other than `but` stands at the gate, and return its processes."""

        def waiting():
            found = [process for process in self.processes() if process not in but]
            with suppress(psutil.NoSuchProcess):
                if any(child.name() == "sleep" for p in found for child in p.children()):
                    return found
            return None

        return wait_for(waiting, seconds=150)


class HeldReply:
    """Makes the model sit on the coder's requests at one turn until the test lets go."""

    def __init__(self, model, turn):
        self._arrived, self._released = threading.Event(), threading.Event()
        respond = model.respond

        def holding(request):
            if (request.role, request.turn) == ("coder", turn):
                self._arrived.set()
                wait_for(lambda: self._released.is_set() or model.closing.is_set(), seconds=300)
            return respond(request)

        model.respond = holding

    def reached(self):
        wait_for(self._arrived.is_set, seconds=150)

    def release(self):
        self._released.set()


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gates", "tool")
    yield gate
    gate.open()


def appends_around(gate, scenario):
    """A task whose second command waits halfway, and would show if it took effect twice."""
    scenario.model.respond = plays(
        bash("echo first >> log.txt"),
        bash(f"echo before >> log.txt; {gate.command}; echo after >> log.txt"),
        SUBMIT,
    )
    scenario.configure(sandbox={"read": [str(scenario.repo.path.parent / "gates")]})
