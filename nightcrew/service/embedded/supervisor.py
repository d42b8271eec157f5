"""Keeps one home's server and worker alive, and holds the variables that commands send.

`control` runs this module with the path of `temporal`. It is stopped only by being killed, and the
next supervisor cleans up after it.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
from pydantic import ValidationError

from nightcrew.host.files import keep_private, private_opener, try_lock
from nightcrew.host.home import Home
from nightcrew.service.deploys.build import read_build, this_build
from nightcrew.service.embedded.access import choose_ports, relay_command
from nightcrew.service.embedded.control import end, end_processes, worker_command
from nightcrew.service.embedded.log_files import trim_logs
from nightcrew.service.embedded.open_server import set_open
from nightcrew.service.embedded.record import (
    Answer,
    Process,
    Question,
    Service,
    read_record,
    supervisor_socket,
    write_record,
)
from nightcrew.service.embedded.standby import Standby
from nightcrew.service.embedded.upgrade import PreviousService, take_over, watch_install

_LOCK = "supervisor.lock"
_FIRST_START_TRIES = 3
_LONGEST_PAUSE = 10
_SETTLED = 30  # Seconds that a worker must live to count as having started.
_HEAD_START = 1  # Seconds that a new worker has the processors before its standby is started.


class Supervisor:
    def __init__(self, home: Home, temporal: Path, previous: PreviousService | None) -> None:
        self._home, self._temporal = home, temporal
        self._relay: subprocess.Popen[bytes] | None = None
        self._worker: subprocess.Popen[bytes] | None = None
        self._worker_started = 0.0
        self._standby: Standby | None = None
        self._standby_due = 0.0
        self._imported: frozenset[str] = frozenset()
        self._ready = False
        self._variables = previous.variables if previous else {}  # Secrets, so never on disk.
        last = read_record(home)
        if last and not previous:
            end_processes(home, last)
        port, ui_port = choose_ports(home, last)
        self._service = Service(
            port=port,
            ui_port=ui_port,
            supervisor=Process.of(os.getpid()),
            build=this_build(),
            retiring=previous.retiring if previous else (),
        )
        write_record(home, self._service)  # If this fails, `down` could not find the service.

    def supervise(self) -> None:
        self._keep_standby()  # The first worker does its imports while the server starts.
        if not any(self._start_server() for _ in range(_FIRST_START_TRIES)):
            if self._standby:
                self._standby.end()
            sys.exit("The Temporal server would not start.")
        # Without its folder nobody can find the service, and an open server has lost its key.
        while (self._home.path / "service" / _LOCK).exists():
            try:
                self._restart_what_died()
            except OSError:  # Out of memory or of disk, which may pass.
                time.sleep(1)
        for worker in self._service.retiring:
            worker.kill()
        os.killpg(os.getpid(), signal.SIGKILL)

    def answer(self, listener: socket.socket) -> None:
        while True:
            with suppress(OSError, ValidationError), listener.accept()[0] as caller:
                caller.settimeout(2)
                question = Question.model_validate_json(caller.makefile("rb").readline())
                self._imported |= question.imported
                held = self._variables.get(question.run, {})
                if question.hand or question.offer:
                    held = (question.offer or {}) | held | (question.hand or {})
                    self._variables[question.run] = held
                answer = Answer(
                    ready=self._service if self._is_ready() else None,
                    variables=self._variables.get("", {}) | held,
                )
                caller.sendall(answer.model_dump_json().encode() + b"\n")

    def _is_ready(self) -> bool:
        """The relay outlives its server by a moment, so that is asked too."""
        server = self._service.server
        running = not _is_dead(self._relay) and not _is_dead(self._worker)
        return self._ready and running and server is not None and server.alive

    def _restart_what_died(self) -> None:
        if _is_dead(self._relay):
            self._ready = False
            failures = 0 if self._start_server() else self._service.server_failures + 1
            self._record(self._service.but(server_failures=failures))
            time.sleep(min(failures, _LONGEST_PAUSE))
        elif _is_dead(self._worker):
            self._ready = False
            self._start_worker()
        else:
            self._ready = True
            if self._service.worker_failures and time.monotonic() - self._worker_started > _SETTLED:
                self._record(self._service.but(worker_failures=0))
            self._keep_standby()
            time.sleep(0.1)

    def _start_server(self) -> bool:
        end([process for process in (self._service.relay, self._service.server) if process])
        port, ui_port = choose_ports(self._home, self._service)
        self._service = self._service.but(port=port, ui_port=ui_port)
        folder = self._home.folder("temporal")
        command, not_isolated = relay_command(self._temporal, folder, self._service)
        set_open(self._home, not_isolated is not None)
        self._relay = self._spawn(
            "temporal",
            command,
            cwd=self._home.folder("service"),
            stdout=subprocess.PIPE,
            umask=0o077,
        )
        self._record(
            self._service.but(relay=Process.of(self._relay.pid), not_isolated=not_isolated)
        )
        assert self._relay.stdout
        with self._relay.stdout as output, suppress(ValueError, psutil.Error):
            self._record(self._service.but(server=Process.of(int(output.readline()))))
            if output.readline():
                return True
        self._relay.wait()
        return False

    def _start_worker(self) -> None:
        if self._worker and self._worker.returncode > 0:
            self._record(self._service.but(worker_failures=self._service.worker_failures + 1))
            time.sleep(1)  # It failed by itself, and may well do so again.
        standby, self._standby, address = self._standby, None, self._service.address
        if not (worker := standby and standby.promote(address)):
            worker = self._spawn_worker(worker_command("--embedded", address))
        self._worker, self._worker_started = worker, time.monotonic()
        self._standby_due = self._worker_started + _HEAD_START
        self._record(self._service.but(worker=Process.of(worker.pid), standby=None))

    def _keep_standby(self) -> None:
        """There is none while workers keep failing, or while an upgrade is due."""
        if self._standby and _is_dead(self._standby.process):
            self._standby.end()
            self._standby = None
            self._record(self._service.but(standby=None))
        if self._standby:
            self._standby.preload(self._imported)
        elif time.monotonic() >= self._standby_due and not self._service.worker_failures:
            self._standby_due = time.monotonic() + _SETTLED
            if read_build().id == this_build().id:
                self._standby = Standby(self._spawn_worker)
                self._record(self._service.but(standby=Process.of(self._standby.process.pid)))

    def _spawn_worker(self, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        """It keeps the user's umask, since it writes to the user's repository."""
        return self._spawn("worker", command, cwd=self._home.path, **options)

    def _spawn(self, name: str, command: Sequence[str], **options: Any) -> subprocess.Popen[bytes]:
        logs = self._home.folder("logs")
        with suppress(OSError):  # Workers do this too, but not while they keep failing to start.
            trim_logs(logs)
        with open(logs / f"{name}.log", "ab", opener=private_opener) as log:
            options.setdefault("stdout", log)
            return subprocess.Popen(command, stderr=log, **options)

    def _record(self, service: Service) -> None:
        self._service = service
        with suppress(OSError):  # A full disk must not end the supervision.
            write_record(self._home, self._service)


def _is_dead(process: subprocess.Popen[bytes] | None) -> bool:
    return process is None or process.poll() is not None


def main() -> None:
    home = Home.from_environment()
    lock, previous = home.folder("service") / _LOCK, None
    if try_lock(lock) is None and not ((previous := take_over(home)) and try_lock(lock)):
        return  # This home has a supervisor already.
    supervisor = Supervisor(home, Path(sys.argv[1]), previous)
    with supervisor_socket(home) as (listener, address):
        Path(address).unlink(missing_ok=True)
        listener.bind(address)
        keep_private(Path(address))
        listener.listen(128)
        threading.Thread(target=supervisor.answer, args=[listener], daemon=True).start()
        threading.Thread(target=watch_install, args=[home], daemon=True).start()
        supervisor.supervise()


if __name__ == "__main__":
    main()
