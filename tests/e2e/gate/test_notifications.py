"""Notifications, through the real apprise, to a server on loopback."""

import json

import pytest

from tests.support.phone import NOTIFY, TOKEN


@pytest.mark.slow
def test_a_notification_that_fails_is_reported_without_its_url_and_fails_nothing(scenario, phone):
    cli, phone.status = scenario.cli, 500
    config = scenario.configure(notify=NOTIFY, deliver="merge")
    assert "NIGHT_URLS is not set" in cli("run", "--config", config, code=2).stderr

    [request] = scenario.run(code=3, env={"NIGHT_URLS": phone.url})["requests"]
    phone.status = None
    cli("approve", request["id"], env={"NIGHT_URLS": f"nonsense://{TOKEN} {phone.url}"})
    scenario.wait()

    refused, unknown = (event["error"] for event in scenario.events("run.notified"))
    assert "could not be delivered" in refused
    assert "does not know" in unknown
    assert len(phone.got) == 2
    assert "Not notified" in scenario.report()
    assert TOKEN not in json.dumps(scenario.events())
    assert TOKEN not in (cli.home / "logs" / "worker.log").read_text()
