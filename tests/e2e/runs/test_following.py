"""A run that only follows: its workflow stays open, small and ready."""

import asyncio

import pytest

from tests.support.cli import wait_for
from tests.support.following import Followed, followed
from tests.support.model_server import SUBMIT, bash, plays
from tests.support.service import Service, histories_of


@pytest.mark.slow
def test_polls_keep_the_history_short_and_outlast_a_cancel(scenario, model, github):
    model.respond = plays(bash("echo 1 > job.txt"), SUBMIT, bash("echo 2 > job.txt"), SUBMIT)
    settings = followed(github, every="0.05s", limits={"history_events": 100})
    assert scenario.run(env=github.env, **settings)["status"] == "following"
    pull = Followed(scenario, github)
    pull.polled(3)
    events = len(scenario.events())

    pull.polled(30)

    assert len(scenario.events()) == events
    scenario.cli.temporal("workflow", "cancel", "-w", scenario.id)
    wait_for(lambda: scenario.status()["status"] == "stopped")
    github.comment(pull.number, "Make it two.")
    scenario.cli("resume", scenario.id)
    pull.revised(1)
    github.merge(pull.number)

    runs, _ = asyncio.run(histories_of(Service(scenario.cli).address, scenario.id))
    assert len(runs) > 3 and max(len(run.events) for run in runs) < 200
    assert scenario.wait()["tasks"][0]["merged"]
