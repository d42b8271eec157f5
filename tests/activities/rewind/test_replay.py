"""`replay` names the first step at which today's code departs from a recording."""

import json
import socket

import pytest

from activities.model import prompting
from activities.providers import conversion
from activities.tools import call_tool
from nightcrew import prompts
from nightcrew.core.approvals import decisions, gate
from nightcrew.core.errors import BadInput
from nightcrew.core.fold import agents
from nightcrew.core.planning import detectors, failures, pending_events
from nightcrew.core.redaction import Secrets
from nightcrew.core.state import events as e
from nightcrew.core.state.task import Task
from nightcrew.journal import admission
from nightcrew.rewind import bottles
from nightcrew.rewind.bottle_contents import fill_bottle
from tests.support.cli import Cli, tasks, wait_for
from tests.support.model_server import SUBMIT, bash, plays, refuse
from tests.support.paths import ROOT
from tests.support.processes import Service, kill
from tests.support.replays import assert_replays, replay

INCIDENTS = ROOT / "tests/incidents"
STALL, ROUGH, SECOND = (
    INCIDENTS / f"{n}.json" for n in ("stall", "rough-night", "second-thoughts")
)


def altered(module, name, change):
    """`change` is given what the function returned, then its arguments."""
    real = getattr(module, name)
    return module, name, lambda *args, **more: change(real(*args, **more), *args)


HOPELESS = detectors.Stall("strict", "one call was bad", hopeless=True)
CHANGES = {
    "a detector is lost": (STALL, (detectors, "DETECTORS", ()), "slugs@4", "task.warned"),
    "a detector is added": (
        ROUGH,
        (pending_events, "find_stall", lambda watch, _: HOPELESS if watch.bad_calls else None),
        "slugs@",
        "Today: task.shelved",
    ),
    "a request is built otherwise": (
        ROUGH,
        (conversion, "_wire_id", lambda id, _: f"x{id}"),
        "slugs@2, step 1.2.model",
        "+id: xcall_1",
    ),
    "a briefing leaves out the guide": (
        STALL,
        altered(prompting.Prompter, "_read", lambda text, *_: "" if "POSIX" in text else text),
        "slugs@1",
        "-Keep to POSIX sh.",
    ),
    "a compaction forgets the diff": (
        ROUGH,
        altered(prompting, "_clip", lambda text, *_: "" if text.startswith("diff") else text),
        "step 1.4.compact",
        "-diff --git",
    ),
    "a reply that was cut off is answered otherwise": (
        ROUGH,
        (call_tool, "_CUT_OFF", "Try again."),
        "step 1.1.tool1",
        "+text: Try again.",
    ),
    "an overflow is not compacted": (
        ROUGH,
        (failures, "_HALVINGS", 0),
        "slugs@",
        "Today: task.shelved",
    ),
    "the budget does not hold": (
        SECOND,
        (admission, "_check_budgets", lambda *_: None),
        "slugs@5",
        "Recorded: request.opened",
    ),
    "the gate lets a merge through": (
        SECOND,
        altered(gate, "needed_approval", lambda kind, *_: None if kind == "merge" else kind),
        "slugs@6",
        "Recorded: request.opened",
    ),
    "a rejection is not passed on": (
        SECOND,
        altered(decisions, "_reject", lambda events, *_: events[:1]),
        "slugs@6",
        "Recorded: task.steered",
    ),
    "the code fails": (STALL, (agents, "after_call", None), "slugs@1", "TypeError"),
    "the fold ends elsewhere": (
        STALL,
        altered(Task, "but", lambda t, *_: t.model_copy(update={"reason": None})),
        "the ending",
        "The coder stalled",
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_of_behaviour_is_named_where_it_first_shows(name, monkeypatch):
    bottle, change, at, told = CHANGES[name]
    monkeypatch.setattr(*change)

    found = replay(bottle, pinned_prompts=True)

    assert not found.same
    assert at in found.difference.at
    assert told in f"{found.difference.what}\n{found.difference.diff}"


def test_a_reworded_prompt_differs_unless_the_pinned_ones_are_asked_for(monkeypatch):
    pinned = bottles.open_bottle(STALL)
    files = json.loads(pinned.blob(pinned.records[0].event.pins.prompts))
    monkeypatch.setattr(prompts, "shipped_files", lambda: files | {"stall.md": "Stop that."})

    difference = replay(STALL).difference

    assert difference.at == "slugs@5"
    assert "+text: Stop that." in difference.diff
    assert replay(STALL, pinned_prompts=True).same


def test_a_replay_opens_no_connection_and_starts_no_program(monkeypatch):
    reached = []
    monkeypatch.setattr(socket.socket, "connect", lambda *args: reached.append(args))
    monkeypatch.setattr("subprocess.Popen._execute_child", lambda *args: reached.append(args))

    assert replay(SECOND, pinned_prompts=True).same
    assert not reached


@pytest.mark.slow
def test_one_task_of_a_run_is_bottled_without_its_secrets_or_the_other_tasks(scenario, tmp_path):
    key, token, password = "sk-live-0123456789", "ghp_" + "a1B2" * 9, "hunter2-hunter2"
    secrets = (key, token, password)
    brief = f"second with {key} and\n{token}"

    def respond(request):
        name = "second" if brief in request.text else request.brief
        command = f"""echo $DB_PASSWORD; echo '"{token}"' > {name}.txt"""
        return plays(bash(command), SUBMIT)(request)

    scenario.model.respond = respond
    issue = {"number": 1, "url": "https://example.invalid/issues/1"}
    backlog = [
        *tasks("first", "confidential"),
        {"id": "second", "brief": brief, "after": ["first"], "issue": issue},
    ]
    scenario.run(
        env={"MY_KEY": key},
        model=scenario.model.settings(api_key_env="MY_KEY"),
        sandbox={"env": {"DB_PASSWORD": password}},
        tasks=backlog,
    )
    assert any(all(s in request.text for s in secrets) for request in scenario.model.requests)
    asked, file = len(scenario.model.requests), tmp_path / "second.json"
    assert assert_replays(scenario.cli, scenario.id).requests == asked

    scenario.cli("bottle", scenario.id, "second", file)
    scenario.repo.path.rename(tmp_path / "gone")
    elsewhere = Cli(tmp_path / "another-home")
    found = elsewhere.json("replay", file)

    assert not [text for text in (*secrets, "confidential") if text in file.read_text()]
    assert (found["same"], found["requests"]) == (True, 3)
    assert found["endings"] == [{"task": "second", "status": "done", "reason": None, "turns": 3}]
    assert len(scenario.model.requests) == asked
    assert (
        "is not a bottle"
        in scenario.cli("bottle", scenario.id, "first", scenario.config, code=2).stderr
    )


@pytest.mark.slow
def test_a_night_of_crashes_outages_and_interruptions_replays_whole_and_task_by_task(
    own_scenario, model, tmp_path
):
    scenario, cli = own_scenario, own_scenario.cli
    troubles = {
        "outage": [refuse(500, "x" * 3_000)] * 4,
        "unpaid": [refuse(401, "Bad key", code="invalid_api_key")],
        "broken": [refuse(400, "y" * 3_000)],
    }

    def respond(request):
        if trouble := troubles.get(request.brief):
            return trouble.pop()
        wait = "; sleep 6" * (request.brief == "slow")
        return plays(bash(f"echo 1 >> {request.brief}.txt{wait}"), SUBMIT)(request)

    def slow_tool(attempts):
        started = scenario.events("step.started")
        return sum((s["task"], s["does"]) == ("slow", "tool") for s in started) >= attempts

    model.respond = respond
    scenario.start(
        tasks=[
            *tasks("slow", *troubles, "dropped"),
            {"id": "late", "brief": "late", "after": "broken"},
        ],
        model=model.settings(fallback={"name": "openai-chat:spare"}),
        retry={"backoff": "0.1s", "breaker_failures": 2},
        limits={"concurrency": 3},
        budget={"turns": 12, "task": {"turns": 10}},
        deliver="merge",
    )
    wait_for(lambda: slow_tool(1))
    kill(Service(cli).worker)
    wait_for(lambda: slow_tool(2))
    for word in (("steer", "slow", "Hurry"), ("stop",), ("drop", "dropped"), ("resume",)):
        cli(word[0], scenario.id, *word[1:])
    cli("add", scenario.id, "added")
    cli("retry", scenario.id, "slow", code=2)
    kinds, retried = set(), False
    while (status := scenario.wait(code=None))["status"] != "finished" or not retried:
        if not status["requests"]:
            retried = cli("retry", scenario.id, "broken", "--reload-config")
            continue
        kinds |= {request["kind"] for request in status["requests"]}
        cli("approve", *(request["id"] for request in status["requests"]), code=None)

    assert {"budget", "merge"} <= kinds
    assert {"lost", "outage", "account", "permanent"} <= {
        failure["fault"] for failure in scenario.events("step.failed")
    }
    assert scenario.events("workspace.synced") and scenario.events("task.skipped")
    assert_replays(cli, scenario.id)
    with cli.journal() as journal:
        run = journal.run(scenario.id)
        for task in run.tasks.values():
            file = tmp_path / f"{task.id}.json"
            bottles.write_bottle(file, fill_bottle(journal, run, task, Secrets()))
            assert replay(file).difference is None, task.id


@pytest.mark.slow
def test_the_command_exits_1_and_names_the_step(own_cli, tmp_path):
    fields = json.loads(STALL.read_text())
    del fields["sha256"]
    bottle = bottles.Bottle.model_validate(fields)
    # A run that was told to wait one turn longer before it warns.
    bottle.events[0].body["pins"]["settings"]["detectors"]["repeats"] = 4
    bottles.write_bottle(tmp_path / "patient.json", bottle)

    told = own_cli("replay", "patient.json", "--pinned-prompts", code=1).stdout

    assert "Run stall differs at slugs@4" in told
    assert f"Recorded: {e.TaskWarned.kind}" in told


@pytest.mark.parametrize(
    ("spoil", "told"),
    [
        (lambda text: text[: len(text) // 2], "is damaged: its JSON cannot be read"),
        (lambda text: text.replace("Hello World", "Hello Earth"), "checksum does not match"),
        (lambda text: text.replace('"version": 1', '"version": 2', 1), "upgrade this one"),
        (lambda text: "", "is not a bottle"),
        (lambda text: "[" * 100_000, "is not a bottle"),
        (lambda text: '{"test": "true"}', "is not a bottle"),
    ],
)
def test_a_damaged_bottle_is_refused(spoil, told, tmp_path):
    (file := tmp_path / "bottle.json").write_text(spoil(STALL.read_text()))

    with pytest.raises(BadInput, match=told):
        bottles.open_bottle(file)


def test_an_oversized_bottle_is_refused_unread(tmp_path):
    with (file := tmp_path / "bottle.json").open("wb") as huge:
        huge.truncate(2**40)

    with pytest.raises(BadInput, match="over a bottle's limit"):
        bottles.open_bottle(file)


def test_a_bottle_survives_an_editor_on_windows(tmp_path):
    (file := tmp_path / "bottle.json").write_text(STALL.read_text(), "utf-8-sig", newline="\r\n")

    assert replay(file, pinned_prompts=True).same
