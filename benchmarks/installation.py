"""nightcrew in a scratch home, driven through its CLI with its limits raised."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from benchmarks.bench import Bench, environment, megabytes
from benchmarks.model import Json, Script, Stalled
from benchmarks.workload import LOG, make_repository
from nightcrew.host.home import Home
from nightcrew.service.embedded.record import Service, read_record
from nightcrew.workspace.git.command import Git

COMMAND = str(Path(sys.executable).with_name("nightcrew"))
_PLENTY = {"tokens": 10**12, "turns": 10**6, "tool_calls": 10**6}


class Installation:
    def __init__(self, folder: Path) -> None:
        self.repo = make_repository(folder / "repo")
        self.home = folder / "home"
        self.env = environment() | {
            "NIGHTCREW_HOME": str(self.home),
            "TEMPORAL_CONFIG_FILE": str(folder / "no-profiles.toml"),
            "GIT_CONFIG_GLOBAL": os.devnull,
        }
        self._run = ""

    def nightcrew(self, *arguments: str) -> str:
        done = subprocess.run([COMMAND, *arguments], env=self.env, capture_output=True, text=True)
        if done.returncode:
            said = (done.stderr + done.stdout)[-1000:]
            raise Stalled(f"`nightcrew {arguments[0]}` exited {done.returncode}: {said}")
        return done.stdout

    def settings(self, script: Script, tasks: int = 1, **limits: int) -> Json:
        return {
            "repo": str(self.repo),
            "test": "true",
            "model": {
                "name": "openai-chat:scripted",
                "base_url": script.url,
                "context_window": 10_000_000,
                "price": {"input": 0.001, "output": 0.001},
            },
            "budget": _PLENTY | {"task": _PLENTY},
            "limits": {"in_flight": 200, "requests_per_minute": 10**6, "tokens_per_minute": 10**12}
            | limits,
            "tasks": [{"id": f"t{n}", "brief": "Append the lines."} for n in range(tasks)],
        }

    def start(self, script: Script, tasks: int = 1, **limits: int) -> None:
        self.submit(f"run{script.url.rpartition('/')[2]}", self.settings(script, tasks, **limits))

    def submit(self, run: str, settings: Json) -> None:
        config = self.home.with_name("nightcrew.json")
        config.write_text(json.dumps(settings))
        self._run = run
        self.nightcrew("run", "--config", str(config), "--id", self._run, "--detach")

    def alive(self) -> bool:
        return bool((supervisor := self.service.supervisor) and supervisor.alive)

    def crash(self) -> None:
        """The supervisor starts the next worker."""
        self.worker.kill()

    def finish(self) -> None:
        self.nightcrew("wait", self._run)

    def log(self) -> str:
        return Git(self.repo).line("show", f"nightcrew/{self._run}/t0:{LOG}")

    def live_log(self) -> str:
        return next(self.home.glob(f"workspaces/*/t0/coder/*/files/{LOG}")).read_text()

    def stored(self) -> float:
        self.nightcrew("down")
        return megabytes([*self.home.glob("journal.db*"), *self.home.glob("temporal/**/*")])

    @property
    def service(self) -> Service:
        service = read_record(Home(self.home))
        assert service
        return service

    @property
    def worker(self) -> psutil.Process:
        assert self.service.worker
        return psutil.Process(self.service.worker.pid)


@contextmanager
def open_installation(bench: Bench) -> Iterator[Installation]:
    with bench.scratch() as folder:
        installation = Installation(folder)
        try:
            installation.nightcrew("up")
            yield installation
        finally:
            installation.nightcrew("down")
