"""The `temporal` CLI alone can start, inspect and answer a run."""

import json
import subprocess
from functools import cache

import pytest

from nightcrew.core.approvals.commands import COMMANDS
from nightcrew.host.programs import find_program
from tests.support.cli import tasks, wait_for, write_toml
from tests.support.model_server import SUBMIT, bash, call, plays
from tests.support.processes import HeldReply
from tests.support.soak import first_in_ci

RUN = ("--type", "Run", "--task-queue", "nightcrew")
WRITE = bash("echo new > new.txt")


@cache
def address_of(cli):
    return cli.json("up")["cli_address"]


def workflow(scenario, verb, *args, succeeds=True):
    command = [find_program("temporal"), "workflow", verb, "-w", scenario.id, "-o", "json", *args]
    command += ["--address", address_of(scenario.cli)]
    done = subprocess.run(
        command, env=scenario.cli.env, capture_output=True, text=True, timeout=200
    )
    assert (done.returncode == 0) == succeeds, done.stdout + done.stderr
    return json.loads(done.stdout or "null")


def spec(scenario, **settings):
    return scenario.cli("spec", "--config", scenario.configure(**settings)).stdout


def mended(status):
    """The `temporal` CLI prints an empty list as null."""
    lists = {"requests", "ignored", "effects", "after", "flags"}
    whole = status | {key: status[key] or [] for key in lists & status.keys()}
    return whole | ({"tasks": list(map(mended, status["tasks"]))} if "tasks" in status else {})


def execute(scenario, input):
    return mended(workflow(scenario, "execute", *RUN, "--input", input)["result"])


def failure(scenario, *args):
    closed = workflow(scenario, "execute", *RUN, *args, succeeds=False)
    assert closed["status"] == "FAILED"
    return closed["closeEvent"]["workflowExecutionFailedEventAttributes"]["failure"]["message"]


def query(scenario):
    return mended(workflow(scenario, "query", "--name", "status")["queryResult"][0])


def page(scenario, name, *input):
    return workflow(scenario, "query", "--name", name, *input)["queryResult"][0]


def signal(scenario, name, *input):
    workflow(scenario, "signal", "--name", name, *input)


def signal_with_start(scenario, name, payload):
    command = ("--signal-name", name, "--signal-input", json.dumps(payload))
    workflow(scenario, "signal-with-start", *RUN, *command)


def result(scenario):
    return mended(workflow(scenario, "result")["result"])


def test_a_run_started_from_the_spec_answers_a_query_and_returns_its_status(
    scenario, model, tmp_path
):
    (tmp_path / "spec.json").write_text(spec(scenario))
    reply = HeldReply(model, turn=1)

    workflow(scenario, "start", *RUN, "--input-file", tmp_path / "spec.json")
    reply.reached()
    midway = query(scenario)
    assert midway == scenario.status()
    reply.release()
    ending = result(scenario)

    assert (midway["status"], midway["tasks"][0]["status"]) == ("running", "working")
    assert (ending["status"], ending["tasks"][0]["branch"]) == ("finished", scenario.branch())
    assert scenario.delivered("new.txt") == "new\n"
    assert ending == query(scenario) == scenario.run()


def test_repo_and_tasks_are_enough_where_the_repository_has_settings(scenario, repo, model):
    write_toml(repo.path / "nightcrew.toml", {"test": "test -f new.txt", "model": model.settings()})

    ending = execute(scenario, json.dumps({"repo": str(repo.path), "tasks": ["Add a file"]}))

    assert (ending["tasks"][0]["id"], ending["tasks"][0]["status"]) == ("add-a-file", "done")
    assert scenario.events("change.tested")[0]["result"]["command"] == "test -f new.txt"


@pytest.mark.parametrize(
    "id", first_in_ci(["../é 夜/$(x) ~^:*?[.lock", "x" * 1000]), ids=["odd", "longest"]
)
def test_any_workflow_id_is_a_usable_run_id(scenario, repo, id):
    scenario.id = id

    ending = execute(scenario, spec(scenario))

    assert ending["id"] == scenario.status()["id"] == id
    assert repo.show(ending["tasks"][0]["branch"], "new.txt") == "new\n"


@pytest.mark.slow
def test_bad_input_fails_the_workflow_with_the_cause_and_leaves_the_id_free(
    scenario, model, tmp_path
):
    good = json.loads(spec(scenario))
    causes = [
        ("just text", "must be a JSON object"),
        (good | {"repo": "relative"}, "absolute path"),
        (good | {"repo": str(tmp_path / "missing")}, "missing"),
        (good | {"base": "nowhere"}, "nowhere"),
        (good | {"limits": {"concurency": 1}}, "concurrency"),
        (good | {"tasks": tasks("twin", "twin")}, "duplicate"),
        ({"repo": good["repo"], "tasks": tasks("job")}, "nightcrew.toml"),
        (good | {"setup": "x" * 1_100_000}, "over the limit"),
    ]

    assert "no input" in failure(scenario)
    for input, cause in causes:
        (tmp_path / "input.json").write_text(json.dumps(input))
        assert cause in failure(scenario, "--input-file", tmp_path / "input.json")

    assert not model.requests
    assert execute(scenario, json.dumps(good))["status"] == "finished"


def test_a_finished_id_repeats_nothing_and_refuses_other_settings(scenario, model):
    first = execute(scenario, spec(scenario))
    asked = len(model.requests)

    assert execute(scenario, spec(scenario)) == first
    assert "other settings" in failure(scenario, "--input", spec(scenario, test="false"))
    assert len(model.requests) == asked


def test_malformed_signals_are_journalled_as_ignored_and_a_good_one_is_recorded(scenario):
    [request] = scenario.run(code=3, budget={"turns": 1})["requests"]
    approval = json.dumps({"request": request["id"], "by": "Ada"})
    not_json = ("--input", "//4=", "--input-base64", "--input-meta", "encoding=binary/plain")
    malformed = [
        ("aprove", "--input", approval),
        ("approve",),
        ("approve", "--input", "[1]"),
        ("approve", "--input", '{"request": "unknown", "by": "Ada"}'),
        ("approve", "--input", r'{"request": "\ud800", "by": "\ud800"}'),
        ("top_up", "--input", '{"by": "Ada", "turns": -1}'),
        ("pause", *not_json),
    ]

    for name, *input in malformed:
        signal(scenario, name, *input)
    wait_for(lambda: len(scenario.events("word.ignored")) == len(malformed))

    status = query(scenario)
    assert status["status"] == "parked"
    assert [ignored["signal"] for ignored in status["ignored"]] == [m[0] for m in malformed]
    assert "approve" in status["ignored"][0]["reason"]
    assert page(scenario, "report") == scenario.cli("report", scenario.id, "--markdown").stdout
    assert "The signal pause was ignored" in page(scenario, "report")
    card = page(scenario, "card", "--input", json.dumps({"request": request["id"]}))
    assert card == scenario.cli.json("inbox", request["id"])["card"]
    listed = workflow(scenario, "metadata")["queryResult"][0]["definition"]["signalDefinitions"]
    described = {signal["name"]: signal["description"] for signal in listed}
    assert described.keys() == {*COMMANDS, "wake"}
    assert "{request, text, by, key?}" in described["answer"]
    signal(scenario, "top_up", "--input", '{"by": "Ada", "turns": 10}')
    assert result(scenario)["tasks"][0]["status"] == "done"
    assert [command["by"] for command in scenario.events("word.heard")] == ["Ada"]


@pytest.mark.slow
def test_signal_with_start_retries_a_task_of_a_finished_run(scenario, model):
    model.respond = plays(WRITE, call("give_up", reason="Too hard."), SUBMIT)
    assert execute(scenario, spec(scenario))["tasks"][0]["status"] == "shelved"

    signal_with_start(scenario, "retry", {"task": "job"})

    assert result(scenario)["tasks"][0]["status"] == "done"
    assert scenario.delivered("new.txt") == "new\n"


@pytest.mark.slow
def test_signal_with_start_revives_a_run_that_was_terminated_in_mid_call(scenario, model):
    quitter = plays(call("give_up", reason="Too hard."), WRITE, SUBMIT)
    steady = plays(bash("echo a >> log.txt"), bash("echo b >> log.txt"), SUBMIT)
    model.respond = lambda request: (quitter if request.brief == "quits" else steady)(request)
    reply = HeldReply(model, turn=1)
    scenario.start(tasks=tasks("quits", "job"), limits={"concurrency": 1})
    reply.reached()
    workflow(scenario, "terminate")
    wait_for(lambda: scenario.events("step.failed"))
    reply.release()

    signal_with_start(scenario, "retry", {"task": "quits"})

    assert [task["status"] for task in result(scenario)["tasks"]] == ["done", "done"]
    assert scenario.delivered("log.txt") == "a\nb\n"
