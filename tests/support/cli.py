"""Driving nightcrew as a user does: through its command, in a real repository."""

import json
import os
import subprocess
import sys
import time
import uuid
from contextlib import closing
from pathlib import Path

from nightcrew.host.home import Home
from nightcrew.host.programs import find_program
from nightcrew.journal.store import Journal
from nightcrew.service.embedded.control import ask
from nightcrew.service.embedded.open_server import signing_address
from nightcrew.service.embedded.record import Question
from nightcrew.views.log import as_json
from nightcrew.views.status import view_run
from tests.support.launcher import launch
from tests.support.model_server import plays

NIGHTCREW = str(Path(sys.executable).with_name("nightcrew"))
_CONFIG = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
_CONFIG += ("-c", "maintenance.auto=false")  # Or each commit starts one more process.


def wait_for(condition, seconds=90):
    deadline, cost = time.monotonic() + seconds, time.thread_time()
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(min(0.05 + 9 * (time.thread_time() - cost), 0.5))  # Leave the cores to the work.
        cost = time.thread_time()
    return result


def toml(value):
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(k)} = {toml(v)}" for k, v in value.items()) + " }"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(toml, value)) + "]"
    return json.dumps(value, ensure_ascii=False)


def write_toml(path, document):
    path.write_text("".join(f"{key} = {toml(value)}\n" for key, value in document.items()))
    return path


def tasks(*ids):
    """Tasks whose brief is their id."""
    return [{"id": id, "brief": id} for id in ids]


class Repo:
    def __init__(self, path, files=None):
        self.path = path
        path.mkdir(parents=True)
        self.git("init", "-q", "-b", "main")
        self.commit(files or {"app.py": "VALUE = 1\n"})

    def git(self, *args):
        done = subprocess.run(["git", *_CONFIG, *args], cwd=self.path, capture_output=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode(errors="surrogateescape")

    def commit(self, files):
        for name, content in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_bytes(
                content.encode() if isinstance(content, str) else content
            )
        self.git("add", "-f", "--", *files)
        self.git("commit", "-q", "-m", "A commit")

    def show(self, branch, name):
        return self.git("show", f"{branch}:{name}")

    def files(self, branch):
        return self.git("ls-tree", "-r", "-z", "--name-only", branch).split("\0")[:-1]


class Cli:
    """One NIGHTCREW_HOME. Its service starts when a command needs it."""

    def __init__(self, home):
        self.home = home
        theirs = ("TEMPORAL_", "NIGHTCREW_", "ANTHROPIC_", "OPENAI_", "GIT_", "PYTHON")
        theirs += ("OPENROUTER_", "GOOGLE_", "GEMINI_", "OLLAMA_")
        self.env = {k: v for k, v in os.environ.items() if not k.startswith(theirs)}
        self.env |= {"NIGHTCREW_HOME": str(home), "TEMPORAL_CONFIG_FILE": f"{home}.no-profiles"}
        self.env["NIGHTCREW_CLAUDE_CODE"] = f"{home}.no-claude"
        self.env["NIGHTCREW_ALLOW_OPEN_TEMPORAL"] = "1"  # For the servers that tests start.

    def __call__(self, *args, code=0, cwd=None, env=None):
        """Run a command, and require this exit code unless it is None."""
        done = self.launch([*map(str, args)], cwd or self.home.parent, env or {})
        assert code in (None, done.returncode), (
            f"exit {done.returncode}\n{done.stdout}{done.stderr}"
        )
        return done

    def launch(self, args, cwd, env):
        return launch(args, cwd, self.env | env)

    def settle(self):
        """Wait until this process is free to replay a run. A worker elsewhere is no hindrance."""

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout)

    def events(self, run, kind=None):
        """What `log --json` prints, without the second that a command takes to start."""
        with self.journal() as journal:
            records = [r for r in journal.records(run) if kind in (None, r.event.kind)]
        return [json.loads(as_json(record)) for record in records]

    def status(self, run):
        """Likewise, what `status --json` prints."""
        with self.journal() as journal:
            return view_run(journal.run(run), Home(self.home)).model_dump(mode="json")

    def journal(self):
        return closing(Journal(self.home / "journal.db"))

    def temporal(self, *args):
        """The `temporal` CLI, aimed at this home's server."""
        answer = ask(Home(self.home), Question()) if self.home.exists() else None
        address = answer.ready.address if answer and answer.ready else self.json("up")["address"]
        address = signing_address(Home(self.home)) or address
        command = [find_program("temporal"), *args, "--address", address]
        return subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=200)


class Scenario:
    """One run: a repository, a model, and a settings file outside the repository."""

    def __init__(self, cli, repo, model):
        self.cli, self.repo, self.model = cli, repo, model
        self.id = f"run-{uuid.uuid4().hex[:8]}"
        self.config = repo.path.parent / f"{self.id}.toml"
        self.settings = {"repo": str(repo.path), "test": "true", "model": model.settings()}
        self.settings |= {"retry": {"backoff": "0.1s"}, "tasks": tasks("job")}

    def configure(self, **settings):
        self.settings |= settings
        return write_toml(self.config, self.settings)

    def run(self, code=0, env=None, **settings):
        config = self.configure(**settings)
        return self.cli.json("run", "--config", config, "--id", self.id, code=code, env=env)

    def play(self, *replies, **settings):
        """Run one task, whose coder gives these replies, and return its status."""
        self.model.respond = plays(*replies)
        return self.run(code=None, **settings)["tasks"][0]

    def start(self, env=None, **settings):
        config = self.configure(**settings)
        self.cli("run", "--config", config, "--id", self.id, "--detach", env=env)

    def wait(self, code=0):
        return self.cli.json("wait", self.id, code=code)

    def status(self):
        return self.cli.status(self.id)

    def state(self):
        with self.cli.journal() as journal:
            return journal.run(self.id)

    def told(self, role="coder"):
        """All that the role's last request held."""
        return self.model.of(role)[-1].text

    def events(self, kind=None):
        return self.cli.events(self.id, kind)

    def report(self):
        return self.cli("report", self.id).stdout

    def branch(self, task="job"):
        return f"nightcrew/{self.id}/{task}"

    def delivered(self, name, task="job"):
        return self.repo.show(self.branch(task), name)
