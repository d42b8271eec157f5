"""Starting, querying and stopping a home's embedded service."""

import os
import sqlite3
import subprocess
import time
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import TypeVar

import psutil
from pydantic import ValidationError

from nightcrew.core.errors import Unavailable
from nightcrew.host.files import locked, private_opener
from nightcrew.host.home import Home
from nightcrew.host.platform.fixes import check_home
from nightcrew.host.programs import find_program
from nightcrew.host.python import module_command
from nightcrew.service.deploys.build import Build, read_build
from nightcrew.service.embedded import server
from nightcrew.service.embedded.record import (
    Answer,
    Process,
    Question,
    Service,
    read_record,
    supervisor_socket,
    write_record,
)

T = TypeVar("T")
_START_WAIT = 90
_FAILURES_TO_REPORT = 2


def worker_command(*arguments: str) -> list[str]:
    return module_command("worker", *arguments)


def ask(home: Home, question: Question) -> Answer | None:
    """None if no supervisor answers."""
    try:
        with supervisor_socket(home) as (connection, address):
            connection.settimeout(5)
            connection.connect(address)
            connection.sendall(question.model_dump_json().encode() + b"\n")
            return Answer.model_validate_json(connection.makefile("rb").readline())
    except (OSError, ValidationError):
        return None


def _ready(home: Home, build: Build) -> Service | None:
    answer = ask(home, Question())
    service = answer.ready if answer else None
    return service if service and not build.supersedes(service.build) else None


def _running(home: Home) -> Service | None:
    record = read_record(home)
    return record if record and record.supervisor and record.supervisor.alive else None


def is_supervised(home: Home) -> bool:
    return _running(home) is not None


def was_taken_down(home: Home) -> bool:
    """Whether a person ended the service. The lock waits out a `down` that is halfway."""
    with locked(home.folder("service") / "control.lock"):
        record = read_record(home)
        return record is not None and record.supervisor is None


def up(home: Home) -> Service:
    """The running service, started in the background or upgraded to this code if need be."""
    build = read_build()
    return _start_until(home, build, lambda: _ready(home, build))


def begin_starting(home: Home) -> None:
    """Returns once a supervisor runs this code. It does the rest even if this process dies."""
    upgrade_if_outdated(home)
    if not is_supervised(home):
        _start_until(home, read_build(), lambda: ask(home, Question()))


def _start_until(home: Home, build: Build, reached: Callable[[], T | None]) -> T:
    if found := reached():
        return found
    with locked(home.folder("service") / "control.lock"):
        supervisor, deadline = None, time.monotonic() + _START_WAIT
        while not (found := reached()):
            if supervisor and supervisor.poll() == 0:
                supervisor = None  # It gave way to one that a killed command had just started.
            if supervisor is None and (variables := _environment_if_needed(home, build)):
                supervisor = _start_supervisor(home, variables)
            if time.monotonic() > deadline or (supervisor and supervisor.returncode):
                raise Unavailable(_why_it_did_not_start(home))
            time.sleep(0.05)
        return found


def upgrade_if_outdated(home: Home) -> None:
    """Move a running service to this code, before it is given what only this code can read."""
    if _is_outdated(home):
        up(home)


def _is_outdated(home: Home) -> bool:
    return (service := _running(home)) is not None and read_build().supersedes(service.build)


def _environment_if_needed(home: Home, build: Build) -> dict[str, str] | None:
    """The environment for a new supervisor, if one is needed. An upgrade keeps the old one's."""
    if (service := _running(home)) and service.supervisor:
        if not build.supersedes(service.build):
            return None
        with suppress(psutil.Error):
            return psutil.Process(service.supervisor.pid).environ() or dict(os.environ)
    return dict(os.environ)


def _start_supervisor(home: Home, variables: dict[str, str]) -> subprocess.Popen[bytes]:
    check_home(home.path)
    temporal = find_program("temporal")
    if limits := variables.get("NIGHTCREW_LIMITS", "").strip():  # The service has its own folder.
        variables = variables | {"NIGHTCREW_LIMITS": str(Path(limits).absolute())}
    with open(home.folder("logs") / "supervisor.log", "wb", opener=private_opener) as log:
        return subprocess.Popen(
            module_command("nightcrew.service.embedded.supervisor", str(temporal)),
            env=variables | {"NIGHTCREW_HOME": str(home.path)},
            cwd=home.path,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # It outlives the terminal, and Ctrl-C there.
        )


def _why_it_did_not_start(home: Home) -> str:
    if _is_outdated(home):
        failed = "The embedded service could not move to this install's code."
        return "\n".join([failed, *_end_of_log(home, "supervisor", 2)])
    lines = ["The embedded service did not start.", home.waiting_for_disk() or ""]
    for name in ("supervisor", "temporal", "worker"):
        lines += _end_of_log(home, name, 2)
    lines.append(
        f"If Temporal's database is damaged, delete {home.path / 'temporal'}: "
        "the journal holds every run."
    )
    return "\n".join(filter(None, lines))


def service_failure(home: Home) -> str | None:
    """Why nothing is being done, if the embedded server or worker keeps failing."""
    record = read_record(home)
    if record and record.server_failures >= _FAILURES_TO_REPORT:
        problem, log = "The Temporal server will not start again, and is being retried.", "temporal"
    elif record and record.worker_failures >= _FAILURES_TO_REPORT:
        problem, log = "The worker keeps failing, and is restarted.", "worker"
    else:
        return None
    return " ".join([problem, *_end_of_log(home, log, 1)])


def _end_of_log(home: Home, name: str, lines: int) -> list[str]:
    if not (log := home.folder("logs") / f"{name}.log").exists():
        return []
    with log.open("rb") as file:
        file.seek(max(log.stat().st_size - 2**14, 0))
        last = file.read().decode(errors="replace").strip().splitlines()[-lines:]
    return [f"{log}: {line[:400]}" for line in last]


def down(home: Home) -> bool:
    """Kill the service, which is always safe. False if there was none."""
    with locked(home.folder("service") / "control.lock"):
        record = read_record(home)
        if record is None or record.supervisor is None:
            return False
        end_processes(home, record)
        write_record(home, Service(port=record.port, ui_port=record.ui_port))
        for database in (home.journal, home.folder("temporal") / server.DATABASE):
            if isinstance(database, Path) and database.exists():
                _checkpoint(database)
        return True


def _checkpoint(database: Path) -> None:
    """Empty SQLite's write-ahead log, as a clean exit would. If that fails, the log just stays."""
    with suppress(sqlite3.Error), closing(sqlite3.connect(database, timeout=1)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def end_processes(home: Home, service: Service) -> None:
    """The supervisor goes first, so that it restarts nothing."""
    if service.supervisor:
        end([service.supervisor])
        recorded = filter(None, [service.worker, service.standby, service.relay, service.server])
        end([*recorded, *service.retiring, *_group(home, service.supervisor)])


def _group(home: Home, supervisor: Process) -> list[Process]:
    """The supervisor's process group. A crash or a full disk may have left some unrecorded.

    The working directory tells them from the group of a later process with the same id.
    """
    members = []
    for process in psutil.process_iter():
        with suppress(psutil.Error, OSError):
            grouped = os.getpgid(process.pid) == supervisor.pid
            if grouped and Path(process.cwd()).is_relative_to(home.path):
                members.append(Process.of(process.pid))
    return members


def end(processes: list[Process]) -> None:
    for process in processes:
        process.kill()
    deadline = time.monotonic() + 10
    while any(process.alive for process in processes) and time.monotonic() < deadline:
        time.sleep(0.01)
