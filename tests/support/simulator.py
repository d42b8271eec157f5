"""Playing the activities' part on a real journal, with no Temporal and a clock that is set."""

import json
import tempfile
from dataclasses import dataclass
from datetime import time as time_of_day
from functools import cache
from pathlib import Path

from activities.tools.parsing import fingerprint
from nightcrew.core.fold.run import apply
from nightcrew.core.limits.spend import Spend
from nightcrew.core.models.messages import Call
from nightcrew.core.models.prices import priced, worst_case
from nightcrew.core.planning.plans import next_step
from nightcrew.core.planning.stall_detectors import result_fingerprint
from nightcrew.core.schedules.schedule import Schedule
from nightcrew.core.settings import Settings
from nightcrew.core.state import events as e
from nightcrew.core.state.evidence import Change, PullRequest, TestResult
from nightcrew.core.tools.arguments import Finding, Verdict
from nightcrew.intake.pinning import pin
from nightcrew.intake.settings_file import LoadedSettings
from nightcrew.journal import attempts, state_cache
from nightcrew.journal.admission import CostEstimate
from nightcrew.journal.attempts import Attempt, Done
from nightcrew.journal.commands import record_command
from nightcrew.journal.db.database import open_database
from nightcrew.journal.store import Journal
from tests.support.cli import Repo, tasks

START = 1_800_000_000.0
DAY = 86_400
REQUIRED = {
    "test": "true",
    "model": {
        "name": "openai-chat:local",
        "base_url": "http://127.0.0.1:9/v1",
        "max_output_tokens": 100,
        "price": {"input": 1_000, "output": 1_000},
    },
}
# With those settings, a call reserves 200 tokens and $0.20, and uses 100 tokens and $0.10.
MOST_INPUT = 100
USAGE = Spend(input_tokens=80, output_tokens=20)


@cache
def _pins():
    with tempfile.TemporaryDirectory() as folder:
        repo = Repo(Path(folder, "repo"))
        settings = Settings(**REQUIRED, repo=str(repo.path), tasks=tasks("job"))
        return pin(LoadedSettings(settings, None), {}).pins.but(utc_offset=0)


@cache
def _empty_journal():
    with tempfile.TemporaryDirectory() as folder:
        Journal(path := Path(folder, "journal.db")).close()
        return path.read_bytes()


def new_journal(folder):
    """The path of an empty journal. To migrate a new file takes longer than most tests do."""
    (path := Path(folder, "journal.db")).write_bytes(_empty_journal())
    return path


@dataclass(frozen=True)
class Use:
    """A tool call, and what comes of it."""

    arguments: str = '{"command": "ls"}'
    tool: str = "bash"
    result: str = "app.py"
    snapshot: str | None = None
    invalid: bool = False
    also: e.Event | None = None


def shell(command, result="", **more):
    return Use(json.dumps({"command": command}), result=result, **more)


def submission(snapshot, revised=1):
    ids = {"snapshot": snapshot, "tree": snapshot, "pack": "pack", "diff": "diff"}
    change = Change(**ids, files=("app.py",), patch_id=str(ids), added=revised, removed=0)
    event = e.Submitted(task="", change=change, summary="Do it", revised=revised)
    return Use('{"summary": "Do it"}', "submit", "Submitted.", snapshot, also=event)


def verdict(files):
    """A rejection that names this many files, or an acceptance if none."""
    findings = [Finding(file=f"{n}.py", comment="Mend it.") for n in range(files)]
    event = e.Reviewed(task="", verdict=Verdict(accept=not files, findings=findings))
    return Use(event.verdict.model_dump_json(), "verdict", "Recorded.", also=event)


def replied(attempt, calls=1, usage=USAGE):
    spend = priced(attempt.model, usage).but(turns=1)
    return Done(
        e.ModelReplied(task=attempt.task.id, message="m", calls=("c",) * calls, spend=spend)
    )


def used(attempt, use):
    task = attempt.task
    finished = e.ToolFinished(
        task=task.id,
        tool=use.tool,
        message="m",
        size=10,
        call_print=fingerprint(task.role, Call(id="1", tool=use.tool, arguments=use.arguments)),
        result_print=result_fingerprint(use.result),
        invalid=use.invalid,
        snapshot=use.snapshot,
    )
    return Done(finished, [use.also.but(task=task.id)] if use.also else [])


def outcome(attempt, tests="passed"):
    """Success, for a step that is neither a turn's call nor a tool's."""
    task = attempt.task.id
    match attempt.intent.does:
        case "prepare":
            ids = {"commit": "base", "snapshot": "start", "listing": "listing"}
            return Done(e.Prepared(task=task, pack=None, guide=None, **ids))
        case "compact":
            spend = replied(attempt).outcome.spend
            return Done(e.Compacted(task=task, summary="s", messages=("m",), size=10, spend=spend))
        case "test":
            result = TestResult(command="true", outcome=tests, ending="ended", output="output")
            return Done(e.Tested(task=task, result=result))
        case "deliver":
            onward = attempt.run.settings.deliver != "branch"
            return Done(e.Delivered(task=task, branch="branch", commit="commit", onward=onward))
        case "propose":
            pull = PullRequest(number=1, url="http://127.0.0.1:9/pull/1", base="main")
            return Done(e.PullRequestOpened(task=task, pull_request=pull))
        case "merge":
            return Done(e.Merged(task=task, base="main", commit="merged"))
        case "bank":
            shelved = e.TaskShelved(task=task, reason=attempt.task.ending)
            return Done(e.PartialWorkSaved(task=task, branch="partial", commit="commit"), [shelved])
    raise AssertionError(f"no outcome is scripted for {attempt.intent.does}")


def _estimates(run, task):
    return [
        CostEstimate(m, worst_case(m, MOST_INPUT), MOST_INPUT)
        for m in run.pins.models_of(task.role)
    ]


class Simulator:
    """One journal, at a path or a `JournalUrl`, and the time."""

    def __init__(self, path, alone=False):
        """`alone` promises that nothing else writes to it, which spares most of the reading."""
        self.path, self.journal, self.now, self.alone = path, Journal(path), START, alone

    def write(self):
        return self.journal.write(self.now)

    def start(self, id="night", names=("job",), **settings):
        """Open a run, and give a `TaskDriver` for each task."""
        pins = _pins().but(settings=Settings(**REQUIRED, tasks=tasks(*names), **settings))
        with self.write() as tx:
            tx.append(id, [e.RunStarted(pins=pins)])
        return [TaskDriver(self, id, name) for name in names]

    def prepared(self, *args, **settings):
        drivers = self.start(*args, **settings)
        for driver in drivers:
            driver.run_step()
        return drivers

    def reservations(self):
        with self.write() as tx:
            return tx.ledger.reservations()

    def store_state(self, id="night"):
        engine = open_database(self.path)
        with engine.begin() as connection:
            state_cache.save_state(connection, self.journal.run(id))
        engine.dispose()

    def refolded(self, id="night"):
        run = None
        for record in self.journal.records(id):
            run = apply(run, record)
        return run

    def reopened(self, id="night"):
        """The run as a new process finds it."""
        journal = Journal(self.path)
        try:
            return journal.run(id)
        finally:
            journal.close()


class TaskDriver:
    """Takes the steps of one task."""

    def __init__(self, sim, id, name):
        self.sim, self.id, self.name = sim, id, name
        self.told = []

    @property
    def run(self):
        journal = self.sim.journal
        return (self.sim.alone and journal.cached_run(self.id, DAY)) or journal.run(self.id)

    @property
    def task(self):
        return self.run.tasks[self.name]

    @property
    def step(self):
        return next_step(self.run, self.task)

    def events(self, kind):
        events = (record.event for record in self.sim.journal.records(self.id))
        return [event for event in events if isinstance(event, kind)]

    def command(self, name, **payload):
        """Returns why the command was ignored, if it was."""
        with self.sim.write() as tx:
            return record_command(tx, self.id, name, {"by": "Ada", **payload}, "cli")

    def begin(self, step=None):
        step = step or self.step
        calls_model = step.does in ("model", "compact")
        task = self.task
        owed = task.conversation.notes or not task.conversation.number
        with self.sim.write() as tx:
            if step == self.step and step.does == "model" and owed:
                self.told += [note.text for note in task.conversation.notes if note.text]
                briefed = e.Briefed(task=task.id, role=task.role, messages=("m",), size=10)
                tx.append(self.id, [briefed])
            return attempts.begin(tx, step, _estimates if calls_model else None)

    def send(self, attempt):
        with self.sim.write() as tx:
            sent = e.ModelSent(task=self.name, request="request")
            tx.append(self.id, [attempts.for_attempt(attempt.intent, sent)])

    def finish(self, attempt, result, seconds=1):
        self.sim.now += seconds
        with self.sim.write() as tx:
            return attempts.finish(tx, attempt, result, seconds)

    def run_step(self, **options):
        attempt = self.begin()
        self.finish(attempt, outcome(attempt, **options))

    def turn(self, *uses):
        """Returns whether all of it was let through."""
        if not self.step or not isinstance(attempt := self.begin(), Attempt):
            return False
        self.finish(attempt, replied(attempt, len(uses)))
        return all(map(self.use, uses))

    def use(self, use):
        if not isinstance(attempt := self.begin(), Attempt):
            return False
        self.finish(attempt, used(attempt, use))
        return True

    def work(self, most=50):
        """Take fruitful turns until one is refused. Returns how many were taken."""
        for taken in range(most):
            if not self.turn(shell("make", result=f"{self.sim.now}")):
                return taken
        return most

    def round(self, revised, files):
        """A submission of this many lines that passes the tests, and a verdict on it."""
        assert self.turn(submission(f"{len(self.task.checks.rounds)}-snapshot", revised))
        self.run_step()
        assert self.turn(verdict(files))


def at_the_gate(driver):
    driver.round(revised=1, files=0)
    driver.run_step()
    return driver.run.open_requests[0].id


PARIS = Schedule(
    name="nightly",
    at=time_of_day(2, 30),
    zone="Europe/Paris",
    catch_up=1_800,
    config="nightcrew.toml",
    backlog=None,
    base="main",
    queue="nightcrew",
    since=0,
)
