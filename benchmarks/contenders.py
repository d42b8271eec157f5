"""nightcrew and its peers, behind one face."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Protocol

from benchmarks.bench import Bench, environment, megabytes
from benchmarks.installation import open_installation
from benchmarks.model import Script, Stalled
from benchmarks.workload import LOG, make_repository
from nightcrew.host.home import Home
from nightcrew.host.programs import find_program
from nightcrew.service.embedded.server import Server

APART = Path(__file__).with_name("apart")
NIGHTCREW = "nightcrew"
PLAIN = "openai SDK, not durable"
LANGGRAPH = "LangGraph"
DELTA = "LangGraph with DeltaChannel"
DBOS = "pydantic-ai on DBOS"
TEMPORAL = "pydantic-ai on Temporal"
_PEERS = {
    LANGGRAPH: ("on_langgraph.py",),
    DELTA: ("on_langgraph.py", "delta"),
    DBOS: ("on_dbos.py",),
    TEMPORAL: ("on_temporal.py",),
    PLAIN: ("plain.py",),
}
EVERYONE = (NIGHTCREW, *_PEERS)


class Contender(Protocol):
    def start(self, script: Script) -> None: ...
    def alive(self) -> bool: ...
    def crash(self) -> None: ...
    def finish(self) -> None: ...
    def log(self) -> str: ...
    def live_log(self) -> str: ...
    def stored(self) -> float: ...


class _Peer:
    """A program that takes up its stored work, if it finds any."""

    def __init__(self, folder: Path, command: list[str]) -> None:
        self.state = folder / "state"
        self.state.mkdir()
        self.env = environment() | {
            "STATE": str(self.state),
            "OPENAI_API_KEY": "none",
            "PYDANTIC_AI_NO_VERSION_CHECK": "1",
            "PYDANTIC_AI_NO_BANNER": "1",
        }
        self.services = ExitStack()
        self._command = command
        self._repo, self._output = make_repository(folder / "repo"), folder / "output"
        self._process: subprocess.Popen[bytes] | None = None

    def start(self, script: Script) -> None:
        self.env["OPENAI_BASE_URL"] = script.url
        self._spawn()

    def alive(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def crash(self) -> None:
        self._kill()
        self._spawn()

    def finish(self) -> None:
        with suppress(subprocess.TimeoutExpired):
            if self._process and self._process.wait(30) == 0:
                return
        raise Stalled(f"a peer did not end well: {self._output.read_text()[-2000:]}")

    def log(self) -> str:
        return (self._repo / LOG).read_text()

    live_log = log

    def stored(self) -> float:
        self.close()
        return megabytes(self.state.rglob("*"))

    def close(self) -> None:
        self._kill()
        self.services.close()

    def _spawn(self) -> None:
        with self._output.open("ab") as out:
            self._process = subprocess.Popen(
                self._command, cwd=self._repo, env=self.env, stdout=out, stderr=out, process_group=0
            )

    def _kill(self) -> None:
        if self._process and self.alive():
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


@contextmanager
def _temporal_server(home: Home) -> Iterator[str]:
    """The very server, with the very settings, that nightcrew starts for itself."""
    server = Server(find_program("temporal"), home.folder("temporal"))
    with server.process as process:
        try:
            if not server.wait_until_ready():
                raise Stalled(f"Temporal's server exited {process.returncode}")
            yield server.address
        finally:
            process.terminate()


@contextmanager
def open_contender(bench: Bench, name: str) -> Iterator[Contender]:
    if name == NIGHTCREW:
        with open_installation(bench) as installation:
            yield installation
        return
    program, *arguments = _PEERS[name]
    with bench.scratch() as folder:
        peer = _Peer(folder, [str(bench.peers_python), str(APART / program), *arguments])
        try:
            if name == TEMPORAL:
                address = peer.services.enter_context(_temporal_server(Home(peer.state)))
                peer.env["TEMPORAL_ADDRESS"] = address
            yield peer
        finally:
            peer.close()


def interleaved(bench: Bench, names: tuple[str, ...]) -> Iterator[str]:
    """Each round starts one place further on, so that drift favours nobody."""
    for round in range(bench.rounds):
        shift = round % len(names)
        yield from names[shift:] + names[:shift]
