"""Which processes make up a home's embedded service, and how to reach them."""

import os
import signal
import socket
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

import psutil
from pydantic import ConfigDict, Field, ValidationError

from nightcrew.core.values import Value
from nightcrew.host.files import write_atomically
from nightcrew.host.home import Home
from nightcrew.host.platform import boot_id, socket_path, started_at
from nightcrew.service.deploys.build import Build


def task_queue() -> str:
    return os.environ.get("NIGHTCREW_TASK_QUEUE") or "nightcrew"


def workers_name(home: Home, *, embedded: bool) -> str:
    """A name for the workers that is the same for them and for commands, whatever the address."""
    if not embedded:
        return f"queue {task_queue()}"
    return f"embedded {home.host()}" if home.shared else "embedded"


class _Shared(Value):
    """Two installs may share a home, so a field is only ever added, and an unknown one ignored."""

    model_config = ConfigDict(extra="ignore")


class Process(_Shared):
    pid: int
    born: float
    """It tells this process from a later one with the same id."""
    boot: str
    """What starts with the machine gets much the same id, at much the same time, at every boot."""

    @classmethod
    def of(cls, pid: int) -> "Process":
        return cls(pid=pid, born=started_at(pid, boot_id()), boot=boot_id())

    @property
    def alive(self) -> bool:
        if self.boot and self.boot != boot_id():
            return False
        try:
            process = psutil.Process(self.pid)
            same = abs(started_at(self.pid, self.boot) - self.born) < 0.5
            # A zombie keeps its ports and locks until the last of its threads has gone.
            return same and (process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
        except psutil.Error:
            return False

    def kill(self) -> None:
        self.send(signal.SIGKILL)

    def send(self, number: signal.Signals) -> None:
        if self.alive:
            with suppress(psutil.Error):
                psutil.Process(self.pid).send_signal(number)


class Service(_Shared):
    port: int
    ui_port: int
    queue: str = Field(default_factory=task_queue)
    supervisor: Process | None = None
    """None once `nightcrew down` has ended it. It stays set after a crash."""
    server: Process | None = None
    relay: Process | None = None
    not_isolated: str | None = None
    """Why the server has no network of its own, if it has none."""
    worker: Process | None = None
    standby: Process | None = None
    worker_failures: int = 0
    """How many workers in a row have failed by themselves, soon after their start."""
    server_failures: int = 0
    """How many times in a row the server has failed to start again."""
    build: Build | None = None
    retiring: tuple[Process, ...] = ()
    """Workers of earlier builds, which exit once they have finished their steps."""

    @property
    def address(self) -> str:
        return f"127.0.0.1:{self.port}"

    @property
    def ui(self) -> str:
        return f"http://127.0.0.1:{self.ui_port}"


def _record_path(home: Home) -> Path:
    return home.folder("service") / "service.json"


def read_record(home: Home) -> Service | None:
    try:
        return Service.model_validate_json(_record_path(home).read_bytes())
    except (OSError, ValidationError):
        return None


def write_record(home: Home, service: Service) -> None:
    text = service.model_dump_json()
    try:
        write_atomically(_record_path(home), text)
    except OSError:  # Even a full disk has room where the old record lies.
        with _record_path(home).open("r+") as old:
            old.write(text)
            old.truncate()


def socket_address(home: Home, name: str) -> AbstractContextManager[str]:
    return socket_path(home.folder("service") / name)


@contextmanager
def supervisor_socket(home: Home) -> Iterator[tuple[socket.socket, str]]:
    """A new socket, and the supervisor's address."""
    with socket_address(home, "socket") as address, socket.socket(socket.AF_UNIX) as endpoint:
        yield endpoint, address


class Question(_Shared):
    """A request to the supervisor, from a command or the worker."""

    run: str = ""
    """The run whose variables are meant; empty for those of every run."""
    hand: dict[str, str] | None = None
    """Variables to set."""
    offer: dict[str, str] | None = None
    """Variables to set only where the run has no value yet."""
    imported: frozenset[str] = frozenset()
    """Modules that the worker uses, for its standby to import too."""


class Answer(_Shared):
    ready: Service | None
    variables: dict[str, str]
