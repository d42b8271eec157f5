"""Nothing waits in silence: what keeps failing shows its cause, and is bounded."""

import sqlite3
import threading
from contextlib import closing

import pytest

from activities.model import turns as model_steps
from nightcrew.core.error_summary import cause_in
from nightcrew.core.errors import JournalAway
from nightcrew.host.files import remove_tree
from nightcrew.journal.db import sqlite
from tests.support.approvals import asked, statuses
from tests.support.cli import tasks, wait_for
from tests.support.model_server import SUBMIT, bash

TWICE = {"attempts": 2, "backoff": "0.01s"}


def locked(journal):
    rival = sqlite3.connect(journal, isolation_level=None, check_same_thread=False)
    rival.execute("BEGIN IMMEDIATE")
    return closing(rival)


@pytest.fixture
def short_waits(monkeypatch):
    monkeypatch.setattr(sqlite, "_QUIET_WAIT", 0)
    monkeypatch.setattr(sqlite, "_LOCK_WAIT", 0)


def test_a_reply_is_kept_while_the_journal_is_locked(short_waits, scenario, model):
    script, reasons = model.respond, []

    def hold(holding):
        with locked(scenario.cli.home / "journal.db"):
            holding.set()
            reasons.append(wait_for(lambda: scenario.status()["reason"], 20))

    def respond(request):
        if len(model.requests) == 1:
            threading.Thread(target=hold, args=[holding := threading.Event()]).start()
            holding.wait()
        return script(request)

    model.respond = respond
    assert scenario.run()["tasks"][0]["status"] == "done"
    assert len(model.of("coder")) == 2 and "holds the write lock" in reasons[0]


def test_a_write_to_a_locked_journal_names_the_cause(short_waits, sim, tmp_path, caplog):
    sim.start()
    with locked(tmp_path / "journal.db"), pytest.raises(JournalAway, match="holds the write lock"):
        sim.write().__enter__()
    assert "Waiting for the journal" in caplog.text


def test_a_reply_that_cannot_be_recorded_counts_as_an_attempt(scenario, model):
    model.OUTPUT_TOKENS = 10**19
    task = scenario.play(bash("true"), retry=TWICE)
    assert task["status"] == "shelved" and "cannot be recorded" in task["reason"]
    assert len(model.requests) == 2


@pytest.mark.parametrize("broken", ["append_pending_messages", "estimate_turn"])
def test_a_step_that_cannot_begin_counts_as_an_attempt(scenario, monkeypatch, broken):
    monkeypatch.setattr(model_steps, broken, lambda *_: {}["lost"])
    task = scenario.play(SUBMIT, retry=TWICE)
    assert task["status"] == "shelved" and "KeyError: 'lost'" in task["reason"]


def test_a_link_that_leads_nowhere_is_named_and_holds_up_no_merge(own_scenario, repo, tmp_path):
    scenario, workspaces = own_scenario, own_scenario.cli.home / "workspaces"
    request = asked(scenario.run(code=3, deliver="merge"))["job"]
    remove_tree(workspaces)
    workspaces.symlink_to(tmp_path / "unmounted")
    scenario.cli("approve", request)
    assert scenario.wait()["tasks"][0]["merged"]
    scenario.cli("add", scenario.id, "more", code=None)
    assert "unmounted, which is gone" in scenario.wait(code=1)["tasks"][1]["reason"]


NODE_STACK = (
    """node:internal/modules/cjs/loader:1210
  throw err;
Error: Cannot find module 'left-pad'
"""
    + "    at Module._load (node:internal/modules/cjs/loader:1038:27)\n" * 20
)


def test_a_setup_that_fails_runs_once_and_has_one_entry_with_its_cause(scenario, repo):
    repo.commit({"stack": NODE_STACK})
    setup = "date +%N; cat stack; exit 1"
    status = scenario.run(
        code=1, setup=setup, tasks=[*tasks("a", "b", "c"), tasks("d")[0] | {"test": ":"}]
    )
    assert set(statuses(status).values()) == {"shelved"}
    assert len({event["output"] for event in scenario.events("task.shelved")}) == 1
    report = scenario.report()
    assert "4 tasks could not start" in report and report.count("Cannot find module") == 1
    scenario.cli("retry", scenario.id, "a")
    scenario.wait(code=1)
    assert len({event["output"] for event in scenario.events("task.shelved")}) == 2


@pytest.mark.parametrize(
    ("output", "cause"),
    [
        (
            'Traceback (most recent call last):\n  File "a"\n    raise KeyError(x)\nKeyError: 1',
            "KeyError: 1",
        ),
        (
            "sh: 1: poetry: not found\nmake: *** [Makefile:2: install] Error 127",
            "sh: 1: poetry: not found",
        ),
        ("one\ntwo\nthree\n", "two three"),
    ],
)
def test_the_cause_is_picked_out_of_the_output(output, cause):
    assert cause_in(output) == cause
