"""Only its owner reaches the embedded Temporal server, and only the web UI's own pages use it."""

import json
import os
import subprocess
from base64 import b64encode
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import psutil
import pytest

from nightcrew.host.home import Home
from nightcrew.host.programs import find_program
from nightcrew.service.embedded.record import read_record
from tests.support.approvals import asked
from tests.support.cli import wait_for
from tests.support.model_server import SUBMIT, bash, plays
from tests.support.network import PATH, fetching
from tests.support.processes import Gate, kill, processes_in
from tests.support.service import Service
from tests.support.workspaces import isolating_kinds

pytestmark = pytest.mark.linux
NOBODY = 65534
NAMESPACE = "/api/v1/namespaces/default"
FOREIGN = [
    {"Host": "other.example", "Origin": "http://other.example"},
    {"Host": "localhost.other.example"},
    {"Origin": "http://other.example"},
    {"Origin": "http://127.0.0.1:1"},
    {"Origin": "null"},
    {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "iframe"},
]


def status_line(url):
    """A shell command that prints how the port answers a plain request."""
    request = rf"GET {NAMESPACE} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n"
    port = url.rpartition(":")[2]
    return f"(exec 3<>/dev/tcp/127.0.0.1/{port}; printf '{request}' >&3; head -c 12 <&3; echo)"


def encoded(text):
    return b64encode(text.encode()).decode()


def send(browser, path, headers, body=None):
    browser.request("POST" if body else "GET", path, body, headers)
    response = browser.getresponse()
    response.read()
    return response


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can act as another user.")
@pytest.mark.linux
def test_another_user_is_refused_by_the_server_and_its_web_ui(cli):
    service = Service(cli)

    def both_ways(user):
        options = {"user": user, "cwd": "/", "capture_output": True, "text": True}
        options["env"] = {"HOME": "/nonexistent", "PATH": os.defpath}
        with find_program("temporal").open("rb") as program:  # Its folder may be private.
            command = [f"/proc/self/fd/{program.fileno()}", "workflow", "count"]
            command += ["--address", service.address, "--client-connect-timeout", "20s"]
            reply = subprocess.run(command, pass_fds=[program.fileno()], **options)
        ui = subprocess.run(["bash", "-c", status_line(service.ui)], **options)
        return reply.stdout + reply.stderr, ui.stdout

    reply, ui = both_ways(NOBODY)
    assert ("failed reaching server" in reply, ui) == (True, "HTTP/1.1 403\n"), reply
    reply, ui = both_ways(os.geteuid())
    assert (reply.startswith("Total: "), ui) == (True, "HTTP/1.1 200\n"), reply


def test_the_service_listens_on_its_two_ports_and_none_of_the_servers_own(cli):
    service = Service(cli)

    sockets = [s for p in service.supervisor.children(True) for s in connections(p)]

    listening = {f"{s.laddr.ip}:{s.laddr.port}" for s in sockets if s.status == psutil.CONN_LISTEN}
    assert listening == {service.address, urlsplit(service.ui).netloc}
    assert "open on loopback" not in cli("up").stderr


def connections(process):
    try:
        return process.net_connections()
    except psutil.NoSuchProcess:
        return []


def test_the_web_ui_takes_an_approval_from_its_own_page_alone(scenario):
    request = asked(scenario.run(code=3, deliver="merge"))["job"]
    ui = Service(scenario.cli).ui
    path = f"{NAMESPACE}/workflows/{scenario.id}/signal/approve"

    with closing(HTTPConnection(urlsplit(ui).netloc, timeout=60)) as browser:
        cookie = send(browser, "/api/v1/settings", {}).headers["Set-Cookie"].partition(";")[0]
        csrf = {"Cookie": cookie, "X-CSRF-Token": cookie.partition("=")[2]}

        def approve(by, headers):
            command = json.dumps({"request": request, "by": by})
            payload = {"metadata": {"encoding": encoded("json/plain")}, "data": encoded(command)}
            body = json.dumps({"input": {"payloads": [payload]}})
            return send(browser, path, csrf | headers, body).status

        for headers in FOREIGN:
            assert send(browser, NAMESPACE, {}).status == 200  # On the same connection.
            assert approve("another site", headers) == 403, headers
            assert send(browser, NAMESPACE, headers).status == 403, headers
        link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
        tunnel = {"Host": "localhost:9000", "Origin": "http://localhost:9000"}
        assert [send(browser, "/", headers).status for headers in (link, tunnel)] == [200, 200]
        assert approve("the owner", {"Origin": ui, "Sec-Fetch-Site": "same-origin"}) == 200

    wait_for(lambda: scenario.status()["status"] == "finished")
    assert [command["by"] for command in scenario.events("word.heard")] == ["the owner"]


@isolating_kinds
def test_setup_has_the_hosts_network_but_not_temporal(scenario, model, tmp_path, kind):
    service, gate = Service(scenario.cli), Gate(tmp_path / "gates", "setup")
    temporal = find_program("temporal")
    count = f"{temporal} workflow count --address {service.address} --client-connect-timeout 20s"
    model.respond = plays(bash("cat seen.log; touch new"), SUBMIT)
    scenario.repo.commit({".gitignore": "seen.log\n"})
    scenario.start(
        setup=f"({status_line(service.ui)}; {count}) > seen.log 2>&1; {gate.command}",
        sandbox={"kind": kind, "read": [str(tmp_path / "gates"), str(temporal.parent)]},
    )
    gate.reached()

    assert scenario.cli.temporal("workflow", "count").returncode == 0
    gate.open()
    scenario.wait()

    [seen] = model.of("coder")[1].results
    assert seen.startswith("HTTP/1.1 403\n") and "failed reaching server" in seen


@pytest.mark.slow
def test_the_server_comes_back_whichever_process_around_it_dies(own_cli):
    for depth in range(3):
        before = Service(own_cli)
        between = before.server.parents()[:3]
        assert between[-1] == before.relay

        kill(between[depth])

        wait_for(lambda: Service(own_cli).server != before.server)  # noqa: B023
        assert Service(own_cli).address == before.address
        assert processes_in(own_cli.home).isdisjoint([before.server, *between])
        assert own_cli.temporal("workflow", "count").returncode == 0


def test_temporal_and_its_ui_are_out_of_reach_even_if_listed(scenario, model):
    scenario.cli("up")
    service = read_record(Home(scenario.cli.home))
    ports = [service.port, service.ui_port]
    urls = [f"{way}:{port}" for port in ports for way in ("http://127.0.0.1", "tunnel:localhost")]
    model.respond = plays(bash(fetching(*urls) + "; touch new"), SUBMIT)
    scenario.run(sandbox={"forward_ports": ports, "allow_hosts": ["localhost"]}, env={"PATH": PATH})
    [result] = model.of("coder")[1].results
    assert result.startswith("failed\n" * 4)
    for port in ports:
        assert f"localhost:{port} is nightcrew's own" in result
