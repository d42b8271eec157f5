"""Notifications, through the real apprise, to a server on loopback."""

import pytest

from nightcrew.host.home import Home
from nightcrew.host.notifications import UNDELIVERED, send
from nightcrew.host.web_address import set_public_url
from tests.support.cli import tasks
from tests.support.floods import MB, json_body
from tests.support.model_server import call, plays
from tests.support.phone import NOTIFY


@pytest.fixture
def page(cli):
    cli.home.mkdir(mode=0o700, exist_ok=True)
    set_public_url(Home(cli.home), url := "https://crew.example")
    yield url
    set_public_url(Home(cli.home), None)


def test_a_shelved_task_a_request_and_the_end_are_each_announced_once(scenario, model, phone, page):
    quitter, steady = plays(call("give_up", reason="Too hard.")), model.respond
    model.respond = lambda request: (quitter if request.brief == "quits" else steady)(request)

    [request] = scenario.run(
        code=3,
        env={"NIGHT_URLS": phone.url},
        notify=NOTIFY,
        deliver="merge",
        tasks=tasks("quits", "job"),
        limits={"concurrency": 1},
    )["requests"]
    assert len(phone.got) == 2
    scenario.cli("approve", request["id"])
    scenario.wait(code=1)

    shelf, asking, end = phone.got
    assert shelf["title"] == f"nightcrew: {scenario.id} shelved quits"
    assert "Too hard." in shelf["message"]
    assert "merge request" in asking["title"]
    assert f"nightcrew inbox {request['id']}" in asking["message"]
    assert asking["message"].endswith(f"\n{page}/inbox/{request['id']}")
    assert "has finished" in end["title"]
    assert "1 of 2 tasks done, 1 shelved" in end["message"]
    assert [event["error"] for event in scenario.events("run.notified")] == [None] * 3


@pytest.mark.parametrize(("status", "error"), [(200, None), (400, UNDELIVERED)])
def test_a_huge_answer_is_not_read_and_keeps_its_status(phone, status, error):
    phone.status, phone.flood = status, json_body('{"said": {"text": "')

    assert send("URLS", {"URLS": phone.url}, "title", "body") == error
    assert phone.flood.sent < 30 * MB


def test_an_exception_from_apprise_is_named_without_its_text(monkeypatch):
    def refuse(self, url):
        raise ValueError(f"cannot use {url}")

    monkeypatch.setattr("apprise.Apprise.add", refuse)

    error = send("URLS", {"URLS": "json://127.0.0.1:1/s3cret"}, "title", "body")

    assert error == "apprise failed with ValueError."
