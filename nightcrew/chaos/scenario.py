"""One scripted run: its repository, its commands, the answers to its requests, and its evidence."""

import shlex
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import tomlkit

from nightcrew.chaos import processes, sources
from nightcrew.chaos.checkers import open_requests, subject_of
from nightcrew.chaos.evidence import SUBSCRIPTION, Approval, Evidence, Json, Sighting
from nightcrew.chaos.model import USD_A_REPLY, UsageLimit
from nightcrew.chaos.script import Script, edit
from nightcrew.chaos.testbed import TIMEOUT, CheckFailed, Testbed, expect, wait_for
from nightcrew.workspace.git.command import Git

TOP_UP = 4 * USD_A_REPLY
_EXIT_WAIT = 5
"""Seconds that a killed command may take to leave the process table."""


@dataclass(frozen=True)
class Breakpoint:
    """Holds the first command that reaches it between its two edits, until that is killed."""

    file: Path

    @property
    def command(self) -> str:
        file = shlex.quote(str(self.file))
        return f"[ ! -e {file} ] || CHAOS_HELD={file} sleep 3600"

    def wait_until_hit(self) -> psutil.Process:
        held = wait_for("a command to begin", lambda: processes.having("CHAOS_HELD", self.file))
        self.file.unlink()
        return held[0]


class Scenario:
    def __init__(
        self, testbed: Testbed, id: str, tasks: Mapping[str, int], delay: float = 0
    ) -> None:
        """Each task has a number of commands, each of which takes `delay` seconds."""
        self.testbed, self.id, self.tasks = testbed, id, tasks
        self.folder = testbed.folder / id
        self.started = False
        self.events: list[Json] = []
        self._git = Git(self.folder / "repo")
        self._published = self._git
        """Where the work ends up."""
        self._roles: Json = {}
        self._questions: dict[str, bool] = {}
        self._late: dict[str, int] = {}
        self._approvals: list[Approval] = []
        self._grants: dict[str, tuple[float, float]] = {}
        self._sightings: list[Sighting] = []
        self._answered: set[str] = set()
        self.scripts = {task: Script(task) for task in tasks}
        for task, script in self.scripts.items():
            testbed.model.scripts[id, task] = script
            for _ in range(tasks[task]):
                script.edit(f"sleep {delay}")

    def ask(self, task: str, turn: int, guess: bool, late: int = 0) -> None:
        """The answer comes `late` events after the question, or when the task asks for more."""
        self.scripts[task].ask(turn, guess)
        self._late[task] = late
        self._questions[task] = not guess

    def subscribe(self, role: str, limit: UsageLimit) -> None:
        self._roles[role] = {"model": {"name": SUBSCRIPTION}}
        self.testbed.model.limits[self.id] = limit

    def break_at(self, task: str, turn: int) -> Breakpoint:
        point = Breakpoint(self.testbed.folder / "breakpoints" / f"{self.id}-{task}")
        point.file.touch()
        self.scripts[task].moves[turn - 1] = edit(task, turn, point.command)
        return point

    def effect(self, name: str, pause: str = "true", query: bool = True) -> Json:
        """One that is not idempotent, and so shows in its log each time that it happens."""
        log, mark = (shlex.quote(str(p)) for p in (self.folder / "effects.log", self.folder))
        run = f"export {processes.MARK}={mark}; {pause}; echo {name} >> {log}; {pause}"
        return {"name": name, "run": run} | ({"query": f"grep -qx {name} {log}"} if query else {})

    def start(self, replies: int = 100, **settings: object) -> None:
        """The budget pays for so many `replies`."""
        self._create_repository()
        (self.folder / "effects.log").touch()
        self._grants["budget"] = (0, usd := round(replies * USD_A_REPLY, 2))
        config = self.folder / "nightcrew.toml"
        config.write_text(tomlkit.dumps(self._settings(usd) | settings), encoding="utf-8")
        self.testbed.nightcrew("run", "--config", str(config), "--id", self.id, "--detach")
        self.started = True

    def _create_repository(self) -> None:
        self._git.cwd.mkdir(parents=True)
        self._git("init", "--quiet", "--initial-branch=main")
        (self._git.cwd / "README").write_text("Each task writes a file of its own.\n")
        self._git("add", "--all")
        self._git("commit", "--quiet", "--message=Begin")

    def _settings(self, usd: float) -> Json:
        return {
            "repo": "repo",
            "test": "true",
            "model": self.testbed.model.settings(),
            "roles": self._roles,
            "sandbox": {
                "kind": self.testbed.sandbox,
                "read": [str(self.testbed.folder / "breakpoints")],
                "env": {processes.MARK: str(self.folder)},
            },
            "budget": {"usd": usd, "task": {"usd": 1_000}, "day": {"usd": 1_000_000}},
            "tasks": [{"id": t, "brief": f"Write {t}.txt for {self.id}"} for t in self.tasks],
        }

    def read_events(self) -> list[Json]:
        self.events += sources.read_events(self.testbed.journal, self.id, len(self.events))
        return self.events

    def find(self, kind: str, **fields: object) -> list[Json]:
        """Among the events read so far."""
        wanted = (fields | {"kind": kind}).items()
        return [event for event in self.events if all(event.get(k) == v for k, v in wanted)]

    def wait_for(self, kind: str, **fields: object) -> Json:
        def found() -> list[Json]:
            self.read_events()
            if not (events := self.find(kind, **fields)) and self.find("run.finished"):
                raise CheckFailed(f"the run ended with no {what}")
            return events

        what = " ".join(map(str, [kind, *fields.values()]))
        return wait_for(what, found)[0]

    def finish(self, seconds: float = TIMEOUT, shelved: str | None = None) -> None:
        """Answer every request until the run ends, with all its work done."""

        def ended() -> list[Json]:
            with suppress(sources.Unreachable):
                self.answer_requests()
            return self.find("run.finished")

        wait_for(f"run {self.id} to end", ended, seconds)
        for event in self.find("task.shelved"):
            expect(event["task"] == shelved, f"{event['task']} was shelved: {event['reason']}")
        planned = self.events[0]["pins"]["settings"]["effects"]
        missing = self.tasks.keys() - self._delivered().keys() - {shelved}
        missing |= {effect["name"] for effect in planned} - set(self._effects())
        expect(not missing, f"run {self.id} ended without {', '.join(sorted(missing))}")

    def open_requests(self) -> list[Json]:
        return open_requests(self.read_events())

    def answer_requests(self) -> None:
        for request in self.open_requests():
            if request["id"] not in self._answered:
                self.answer(request)

    def answer(self, request: Json) -> None:
        """As a careful person would. It may be sent twice, if Temporal fails to confirm it."""
        id = request["id"]
        if request["about"] == "budget":
            self._grants.setdefault(id, (time.time(), TOP_UP))
            self.signal("top_up", usd=TOP_UP, key=id)
        elif request["about"] == "question":
            task = request["task"]
            alone = [r for r in open_requests(self.events) if r["task"] == task] == [request]
            if alone and len(self.events) < request["seq"] + self._late[task]:
                return
            self.signal("answer", request=id, text=f"The answer to {task}")
        elif subject := subject_of(request):
            self._approvals.append(Approval(subject, too_late=subject in self.happened()))
            self.signal("approve", request=id)
        elif request["about"] != "in-doubt":
            raise CheckFailed(f"the run asked: {request['summary']}")
        elif self._commands():
            return  # It may yet happen.
        elif request["effect"]["name"] in self._effects():
            self.signal("approve", request=id)
        else:
            self.signal("reject", request=id, reason="Its log does not show it.")
        self._answered.add(id)

    def signal(self, name: str, **fields: object) -> None:
        sources.signal(self.testbed.address, self.id, name, fields | {"by": "chaos"}, seconds=10)

    def sample_status(self, seconds: float = TIMEOUT) -> None:
        """Note the workflow's status, unless the journal moves while it is asked."""
        seq = len(self.read_events())
        status = sources.status(self.testbed.address, self.id, seconds)
        if len(self.read_events()) == seq:
            self._sightings.append(Sighting(seq, status))

    def evidence(self) -> Evidence:
        address = self.testbed.address
        if self.read_events() and self.find("run.finished"):
            result = sources.result(address, self.id, TIMEOUT)
            self._sightings.append(Sighting(len(self.read_events()), result))
        else:
            self.sample_status()
        with suppress(CheckFailed):
            wait_for("commands to end", lambda: not self._commands(), _EXIT_WAIT)
        return Evidence(
            wanted={task: "\n".join(script.lines) for task, script in self.scripts.items()},
            delivered=self._delivered(),
            happened=self.happened(),
            approvals=self._approvals,
            grants=list(self._grants.values()),
            calls=[call for call in self.testbed.model.calls if call.run == self.id],
            deliveries=sources.deliveries(address, self.id, TIMEOUT),
            events=self.read_events(),
            sightings=self._sightings,
            commands=self._commands(),
            questions=self._questions,
        )

    def happened(self) -> list[str]:
        subjects = self._git.line("log", "--format=%s", "main").splitlines()[:-1]
        merges = [subject.replace("Write", "merge").removesuffix(".txt") for subject in subjects]
        return [*merges, *(f"effect {name}" for name in self._effects())]

    def _delivered(self) -> dict[str, str]:
        merges = self.events[0]["pins"]["settings"]["deliver"] == "merge"
        branches = {t: "main" if merges else f"nightcrew/{self.id}/{t}" for t in self.tasks}
        files = {t: self._published.ask("show", f"{ref}:{t}.txt") for t, ref in branches.items()}
        return {task: text for task, text in files.items() if text is not None}

    def _effects(self) -> list[str]:
        return (self.folder / "effects.log").read_text().split()

    def _commands(self) -> list[str]:
        found = []
        for process in processes.having(processes.MARK, self.folder):
            with suppress(psutil.Error):
                found.append(f"{process.name()} (pid {process.pid})")
        return found
