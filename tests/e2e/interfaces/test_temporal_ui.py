"""Temporal's history alone tells the story, and runs can be searched for."""

import asyncio
import json

import pytest

from nightcrew.host.home import Home
from nightcrew.service.client import connect_embedded
from nightcrew.service.embedded.record import read_record
from tests.support.cli import wait_for
from tests.support.model_server import SUBMIT, bash, plays


def ask(scenario, question):
    async def connected():
        return await question(await connect_embedded(read_record(Home(scenario.cli.home)).address))

    return asyncio.run(connected())


def found(scenario, query):
    async def search(client):
        whole = f"NightcrewRepository = '{scenario.repo.path}' AND {query}"
        return [workflow.id async for workflow in client.list_workflows(whole)]

    return ask(scenario, search)


async def activities_of(client, id, run_id=None):
    """The summary and the result of each, in the workflow and its children."""
    summaries, told = {}, []
    async for event in client.get_workflow_handle(id, run_id=run_id).fetch_history_events():
        if event.HasField("activity_task_scheduled_event_attributes"):
            summaries[event.event_id] = json.loads(event.user_metadata.summary.data)
        elif event.HasField("activity_task_completed_event_attributes"):
            ended = event.activity_task_completed_event_attributes
            result = ended.result.payloads[0].data.decode()
            told.append((summaries[ended.scheduled_event_id], json.loads(result or "null")))
        elif event.HasField("child_workflow_execution_started_event_attributes"):
            child = event.child_workflow_execution_started_event_attributes.workflow_execution
            told += await activities_of(client, child.workflow_id, child.run_id)
    return told


@pytest.mark.slow
def test_the_history_previews_each_step_and_runs_are_found_by_what_they_need(scenario, model):
    key, token = "sk-live-0123456789", "ghp_" + "a1B2" * 9
    model.respond = plays(bash(f"echo {token} {key}; seq 9999; echo 1 > new.txt"), SUBMIT)
    status = scenario.run(
        code=3,
        env={"MY_KEY": key},
        model=model.settings(api_key_env="MY_KEY"),
        test="echo all green",
        deliver="merge",
        effects=[{"name": "deploy", "run": "echo shipped $MY_KEY", "secrets": ["MY_KEY"]}],
    )
    waiting = "NightcrewStatus = 'parked' AND NightcrewNeedsPerson = true"
    assert wait_for(lambda: found(scenario, waiting)) == [scenario.id]

    for code in (3, 0):
        scenario.cli("approve", status["requests"][0]["id"])
        status = scenario.wait(code)

    wait_for(
        lambda: found(scenario, "NightcrewStatus = 'finished' AND NightcrewNeedsPerson = false")
    )
    told = ask(scenario, lambda client: activities_of(client, scenario.id))
    did = {summary: r["did"] for summary, r in told if isinstance(r, dict) and r.get("did")}
    assert all(summary for summary, _ in told)
    assert key not in str(told) and token[:12] not in str(told)
    (shell,) = (preview for summary, preview in did.items() if "coder: bash echo" in summary)
    assert "seq 9999" in shell["command"] and "[redacted:MY_KEY]" in shell["result"]
    assert "9999\n\n[More of the output" in shell["result"] and len(shell["result"]) < 400
    assert "-> submit" in did["job@2 coder: model"]["result"]
    assert did["job@2 test"] == {"command": "echo all green", "result": "passed\nall green"}
    assert "shipped" in did["effect deploy"]["result"]
    assert {"job@0 prepare", "job@3 deliver", "job@3 merge"} < did.keys()
