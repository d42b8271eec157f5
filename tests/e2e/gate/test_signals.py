"""Answering the gate through Temporal itself, by signal and by update."""

import json
import shlex

import pytest

from tests.support.approvals import Pushes, asked, coders
from tests.support.cli import Scenario, wait_for
from tests.support.model_server import SUBMIT, bash, call, plays
from tests.support.processes import kill
from tests.support.service import Service


def send(scenario, *verb, name, **payload):
    command = ("-w", scenario.id, "--name", name, "--input", json.dumps(payload))
    return scenario.cli.temporal("workflow", *verb, *command)


def audit(scenario):
    return scenario.cli.json("audit", scenario.id)


@pytest.mark.slow
def test_bad_signals_are_audited_as_ignored_and_bad_updates_are_refused(scenario, repo, model):
    other = Scenario(scenario.cli, repo, model)
    model.respond = coders()
    other.start(deliver="merge")
    old = asked(scenario.run(code=3, deliver="merge"))["job"]
    foreign = asked(other.wait(code=3))["job"]

    def update(name, **payload):
        done = send(scenario, "update", "execute", name=name, **payload)
        return done.returncode, done.stdout + done.stderr

    assert update("reject", request=old, by="Ada", reason="Once more.")[0] == 0
    new = asked(scenario.wait(code=3))["job"]
    signals = [
        ({"request": new}, "by"),
        ({"request": old, "by": "Bo"}, "already rejected by Ada"),
        ({"request": foreign, "by": "Bo"}, "has no request"),
    ]
    for payload, _ in signals:
        assert send(scenario, "signal", name="approve", **payload).returncode == 0
    wait_for(lambda: len(scenario.events("word.ignored")) == len(signals))
    stale = update("approve", request=old, by="Bo")
    unreasoned = update("reject", request=new, by="Bo")

    assert stale[0] and "already rejected by Ada" in stale[1]
    assert unreasoned[0] and "reason" in unreasoned[1]
    ignored = [entry for entry in audit(scenario) if entry["ignored"]]
    assert [entry["via"] for entry in ignored] == ["signal"] * 3 + ["update"] * 2
    for entry, (_, reason) in zip(ignored, signals, strict=False):
        assert reason in entry["ignored"]
    assert (asked(scenario.status()), asked(other.status())) == ({"job": new}, {"job": foreign})
    assert repo.files("main") == ["app.py"]

    assert update("approve", request=new, by="Cy")[0] == 0
    scenario.wait()
    assert repo.show("main", "job.txt") == "job\n"


@pytest.mark.slow
def test_the_signal_line_in_temporal_completes_a_merge_after_every_process_died(scenario, repo):
    pushes = Pushes(repo.path / ".git")
    [request] = scenario.run(code=3, deliver="merge")["requests"]
    calls = len(scenario.model.requests)

    def signal_lines():
        query = ("-w", scenario.id, "--name", "__temporal_workflow_metadata", "-o", "json")
        [metadata] = json.loads(scenario.cli.temporal("workflow", "query", *query).stdout)[
            "queryResult"
        ]
        lines = metadata.get("currentDetails", "").splitlines()
        return [line for line in lines if line.startswith("temporal workflow signal")]

    [line] = wait_for(signal_lines)
    kill(*Service(scenario.cli).processes)
    assert asked(scenario.status()) == {"job": request["id"]}

    sent = scenario.cli.temporal(*shlex.split(line.replace("NAME", "Ada"), comments=True)[1:])
    assert sent.returncode == 0, sent.stderr
    assert scenario.cli.temporal("workflow", "result", "-w", scenario.id).returncode == 0

    assert (repo.show("main", "new.txt"), pushes.to("main")) == ("new\n", 1)
    assert len(scenario.model.requests) == calls
    assert [(entry["by"], entry["via"]) for entry in audit(scenario)] == [("Ada", "signal")]


def test_a_question_outlives_every_process_and_an_answer_sent_twice_counts_once(scenario, model):
    model.respond = plays(call("ask", question="Which unit?"), bash("touch feet"), SUBMIT)
    [request] = scenario.run(code=3)["requests"]
    kill(*Service(scenario.cli).processes)

    for _ in range(2):
        sent = send(
            scenario, "signal", name="answer", request=request["id"], text="Feet.", by="Ada"
        )
        assert sent.returncode == 0, sent.stderr
    wait_for(lambda: scenario.events("word.ignored"))  # Until then, the journal says parked.
    scenario.wait()

    assert scenario.told().count("Feet.") == 1 and len(scenario.events("question.answered")) == 1
    assert "already answered" in scenario.events("word.ignored")[0]["reason"]
