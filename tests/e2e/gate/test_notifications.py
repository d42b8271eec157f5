"""Notifications, through the real apprise, to a server on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from nightcrew.host.home import Home
from nightcrew.host.notifications import send
from nightcrew.host.web import set_public_url
from tests.support.cli import tasks
from tests.support.model_server import call, plays

TOKEN = "token-in-the-url"
NOTIFY = {"urls_env": "NIGHT_URLS"}


@pytest.fixture
def phone():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.got.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            if server.status:  # Otherwise it hangs up.
                self.send_response(server.status)
                self.send_header("Content-Length", "0")
                self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.status = [], 200
        server.url = f"json://127.0.0.1:{server.server_port}/{TOKEN}?rto=25"
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield server
        server.shutdown()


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


def test_an_exception_from_apprise_is_named_without_its_text(monkeypatch):
    def refuse(self, url):
        raise ValueError(f"cannot use {url}")

    monkeypatch.setattr("apprise.Apprise.add", refuse)

    error = send("URLS", {"URLS": "json://127.0.0.1:1/s3cret"}, "title", "body")

    assert error == "apprise failed with ValueError."
