"""Every command in the runbook is run as it is printed, and does what the page says."""

import re
import shlex
import subprocess
import tomllib

import pytest

from tests.support import databases
from tests.support.approvals import asked, statuses
from tests.support.cli import write_toml
from tests.support.model_server import SUBMIT, bash, plays
from tests.support.paths import ROOT
from tests.support.postgres import postgres_programs
from tests.support.processes import HeldReply
from tests.support.simulator import Simulator


def printed_commands():
    page = (ROOT / "docs/how-to/troubleshoot.md").read_text()
    blocks = "".join(re.findall(r"(?s)```sh\n(.*?)```", page)).splitlines()
    inline = re.findall(r"`(nightcrew [^`]+)`", page)
    return {line.partition("  #")[0].strip() for line in blocks + inline}


class NewUser:
    """Types what the page prints, with the words in capitals filled in."""

    def __init__(self, cli, cwd, **words):
        self.cli, self.cwd, self.words, self.typed = cli, cwd, words, set()

    def __call__(self, command, code=0):
        self.typed.add(command)
        filled = re.sub(r"\b[A-Z_]+\b", lambda word: str(self.words.get(word[0], word[0])), command)
        program, *args = shlex.split(filled)
        if program == "export":
            self.cli.env.update([args[0].split("=", 1)])
            return None
        if program == "nightcrew":
            done = self.cli(*args, code=code, cwd=self.cwd)
            return done.stdout + done.stderr
        path = f"{postgres_programs()}:{self.cli.env['PATH']}"
        subprocess.run(["bash", "-c", filled], env=self.cli.env | {"PATH": path}, check=True)
        return None


@pytest.mark.timeout(900)
@pytest.mark.slow
def test_a_new_user_follows_the_runbook(own_scenario, repo, model, tmp_path):
    scenario, cli = own_scenario, own_scenario.cli
    key_in = NewUser(cli, repo.path, RUN=scenario.id, TASK="job", NAME="nightly")
    key_in.words |= {"BACKUP": tmp_path / "backup", "NEW_HOME": tmp_path / "new"}
    priced = model.settings(price={"input": 0, "output": 1_000}, max_output_tokens=100)
    held = HeldReply(model, turn=1)
    scenario.start(model=priced, budget={"usd": 0.25}, deliver="merge")
    cli("schedule", "create", "nightly", "--at", "03:00", "--config", scenario.config)
    held.reached()

    key_in("nightcrew stop --all")
    assert re.search(f"{scenario.id} +stopped", key_in("nightcrew status"))
    assert re.search(
        f"(?s)1 halted.*nightcrew resume {scenario.id}", key_in("nightcrew report RUN")
    )
    shown = cli("status", scenario.id).stdout
    assert re.search(f"(?s)job +halted.*nightcrew resume {scenario.id}", shown)
    elsewhere = cli("stop", "--all", env={"NIGHTCREW_HOME": str(tmp_path / "typo")})
    assert "has never held one" in " ".join(elsewhere.stderr.split())
    assert "paused" in key_in("nightcrew schedule list")
    assert "job@1" in key_in("nightcrew trace RUN --task TASK")
    key_in("nightcrew drop RUN TASK")
    held.release()
    assert statuses(scenario.wait(code=1)) == {"job": "skipped"}
    scenario.configure(budget={"usd": 0.05})
    key_in("nightcrew retry RUN TASK --reload-config")
    assert "budget" in key_in("nightcrew wait RUN", code=3)
    key_in("nightcrew top-up RUN --usd 5")
    key_in.words["REQUEST"] = request = asked(scenario.wait(code=3))["job"]
    assert request in key_in("nightcrew inbox")
    assert f"nightcrew approve {request}" in key_in("nightcrew inbox REQUEST")
    assert "top_up" in key_in("nightcrew audit RUN")

    key_in("nightcrew backup BACKUP")
    assert "exists" in key_in("nightcrew backup BACKUP", code=2)
    key_in("nightcrew down")
    key_in("install -D -m 600 BACKUP NEW_HOME/journal.db")
    key_in("export NIGHTCREW_HOME=NEW_HOME")
    key_in("nightcrew stop --all")
    key_in("nightcrew up")
    key_in("nightcrew resume RUN")
    key_in.cwd = repo.path = repo.path.rename(tmp_path / "moved")
    cli("approve", request)
    assert "is no longer at" in key_in("nightcrew wait RUN", code=1)
    key_in.words["FILE"] = scenario.configure(repo=str(repo.path))
    key_in("nightcrew retry RUN TASK --reload-config --config FILE")
    scenario.wait()
    assert repo.show("main", "new.txt") == "new\n"
    key_in("nightcrew schedule resume NAME")
    assert "paused" not in key_in("nightcrew schedule list")
    cli("schedule", "remove", "nightly")
    key_in("nightcrew prune --older-than 7d")
    assert not cli.json("status", scenario.id)["pruned"]

    check_before_a_real_run(key_in, scenario, tmp_path)
    restore_on_postgres(key_in, tmp_path)
    assert key_in.typed == printed_commands()


def check_before_a_real_run(key_in, scenario, tmp_path):
    calls = [{"tool": "bash", "command": "date > x"}, {"tool": "submit", "summary": "Add x"}]
    accept = [{"calls": [{"tool": "verdict", "accept": True, "findings": []}]}]
    write_toml(tmp_path / "replies.toml", {"coder": [{"calls": calls}], "reviewer": accept})
    scripted = {"model": {"name": f"scripted:{tmp_path}/replies.toml"}, "deliver": "branch"}
    settings = write_toml(scenario.repo.path / "nightcrew.toml", scenario.settings | scripted)
    key_in.words["SCRIPTED_SETTINGS"] = settings
    assert "1 of 1 task done" in key_in("nightcrew run --config SCRIPTED_SETTINGS")
    assert "sandbox" in key_in("nightcrew doctor")
    key_in("nightcrew replay RUN")

    canary = tomllib.loads((ROOT / "examples/canary.toml").read_text())
    here = {"setup": "true", "test": "true", "model": scenario.settings["model"]}
    write_toml(scenario.repo.path / "canary.toml", canary | here)
    scenario.model.respond = plays(bash("date > test_app.py"), SUBMIT)
    assert "1 of 1 task done" in key_in("nightcrew run --config canary.toml")
    key_in("nightcrew down")


def restore_on_postgres(key_in, tmp_path):
    old, new = databases.new_database(), databases.new_database()
    (sim := Simulator(old)).start("on-postgres")
    sim.journal.close()
    key_in.cli.env["NIGHTCREW_JOURNAL"] = old.secret
    key_in.words |= {"BACKUP": tmp_path / "dump", "NEW_URL": new.secret}
    assert "pg_dump" in key_in("nightcrew backup BACKUP", code=2)
    key_in('pg_dump --format=custom --file=BACKUP "$NIGHTCREW_JOURNAL"')
    key_in("pg_restore --no-owner --dbname=NEW_URL BACKUP")
    key_in("export NIGHTCREW_JOURNAL=NEW_URL")
    assert "Stopped on-postgres" in key_in("nightcrew stop --all")


def test_a_run_that_nothing_polls_for_does_not_seem_to_follow(own_cli):
    own_cli.home.mkdir()
    settings = {"deliver": "pull-request", "gate": {"pull_requests": False}, "follow": {}}
    (job,) = Simulator(own_cli.home / "journal.db").prepared(**settings)
    job.round(revised=1, files=0)
    job.run_step()
    job.run_step()

    assert "The service is down" in own_cli("status").stderr


def test_a_run_that_nothing_works_on_does_not_look_busy(own_cli):
    own_cli.home.mkdir()
    Simulator(own_cli.home / "journal.db").prepared()

    for command in (["status"], ["status", "night"], ["report", "night"]):
        assert "The service is down" in own_cli(*command).stderr
