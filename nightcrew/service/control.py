"""Starting, asking and ending a home's embedded service."""

import os
import subprocess
import sys
import time

from pydantic import ValidationError

from nightcrew.core.errors import Unavailable
from nightcrew.host.files import locked, write_atomically
from nightcrew.host.home import Home
from nightcrew.host.programs import find_program
from nightcrew.service.record import (
    Answer,
    Question,
    Service,
    read_record,
    record_path,
    supervisor_socket,
)

_START_WAIT = 90
# -P and -E keep a `worker.py` or `workflows/` in the user's folder from shadowing ours.
_PYTHON = (sys.executable, "-P", "-E", "-m")


def worker_command(*arguments: str) -> list[str]:
    return [*_PYTHON, "worker", *arguments]


def ask(home: Home, question: Question) -> Answer | None:
    """None if no supervisor answers."""
    try:
        with supervisor_socket(home) as (line, address):
            line.settimeout(5)
            line.connect(address)
            line.sendall(question.model_dump_json().encode() + b"\n")
            return Answer.model_validate_json(line.makefile("rb").readline())
    except (OSError, ValidationError):
        return None


def _ready(home: Home) -> Service | None:
    answer = ask(home, Question())
    return answer.ready if answer else None


def is_supervised(home: Home) -> bool:
    record = read_record(home)
    return bool(record and record.supervisor and record.supervisor.alive)


def up(home: Home) -> Service:
    """The running service, started in the background if need be."""
    if service := _ready(home):
        return service
    with locked(home.folder("service") / "control.lock"):
        supervisor, deadline = None, time.monotonic() + _START_WAIT
        while not (service := _ready(home)):
            if supervisor is None and not is_supervised(home):
                supervisor, deadline = _start_supervisor(home), time.monotonic() + _START_WAIT
            if time.monotonic() > deadline or (supervisor and supervisor.poll() is not None):
                raise Unavailable(_why_it_did_not_start(home))
            time.sleep(0.05)
        return service


def _start_supervisor(home: Home) -> subprocess.Popen[bytes]:
    temporal = find_program("temporal")
    with (home.folder("logs") / "supervisor.log").open("wb") as log:
        return subprocess.Popen(
            [*_PYTHON, "nightcrew.service.supervisor", str(temporal)],
            env=os.environ | {"NIGHTCREW_HOME": str(home.path)},
            cwd=home.path,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,  # It outlives the terminal, and Ctrl-C there.
        )


def _why_it_did_not_start(home: Home) -> str:
    lines = ["The embedded service did not start.", home.disk_trouble() or ""]
    for name in ("supervisor", "temporal", "worker"):
        if (log := home.folder("logs") / f"{name}.log").exists():
            last = log.read_text(errors="replace").strip().splitlines()[-2:]
            lines += [f"{log}: {line[:400]}" for line in last]
    lines.append(
        f"If Temporal's database is damaged, delete {home.path / 'temporal'}: "
        "the journal holds every run."
    )
    return "\n".join(filter(None, lines))


def down(home: Home) -> bool:
    """End the service, if there is one. Killing it is safe, so that is all there is to it."""
    with locked(home.folder("service") / "control.lock"):
        record = read_record(home)
        if record is None or record.supervisor is None:
            return False
        end_processes(record.but(server=None, worker=None))
        end_processes(read_record(home) or record)  # It may have restarted one at the last moment.
        ended = Service(port=record.port, ui_port=record.ui_port)
        write_atomically(record_path(home), ended.model_dump_json())
        return True


def end_processes(service: Service) -> None:
    processes = list(filter(None, [service.supervisor, service.worker, service.server]))
    for process in processes:
        process.kill()
    deadline = time.monotonic() + 10
    while any(process.alive for process in processes) and time.monotonic() < deadline:
        time.sleep(0.01)
