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

from nightcrew.host.programs import find_program
from tests.support.approvals import asked
from tests.support.cli import wait_for
from tests.support.model_server import SUBMIT, bash, plays
from tests.support.processes import Gate, Service, kill, processes_in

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
def test_another_user_is_refused_by_the_server_and_its_web_ui(crew):
    service = Service(crew)

    def both_ways(user):
        options = {"user": user, "cwd": "/", "capture_output": True, "text": True}
        options["env"] = {"HOME": "/nonexistent", "PATH": os.defpath}
        with find_program("temporal").open("rb") as program:  # Its folder may be private.
            command = [f"/proc/self/fd/{program.fileno()}", "workflow", "count"]
            command += ["--address", service.address, "--client-connect-timeout", "20s"]
            cli = subprocess.run(command, pass_fds=[program.fileno()], **options)
        ui = subprocess.run(["bash", "-c", status_line(service.ui)], **options)
        return cli.stdout + cli.stderr, ui.stdout

    cli, ui = both_ways(NOBODY)
    assert ("failed reaching server" in cli, ui) == (True, "HTTP/1.1 403\n"), cli
    cli, ui = both_ways(os.geteuid())
    assert (cli.startswith("Total: "), ui) == (True, "HTTP/1.1 200\n"), cli


def test_the_service_listens_on_its_two_ports_and_none_of_the_servers_own(crew):
    service = Service(crew)

    sockets = [s for p in service.supervisor.children(True) for s in connections(p)]

    listening = {f"{s.laddr.ip}:{s.laddr.port}" for s in sockets if s.status == psutil.CONN_LISTEN}
    assert listening == {service.address, urlsplit(service.ui).netloc}
    assert "open on loopback" not in crew("up").stderr


def connections(process):
    try:
        return process.net_connections()
    except psutil.NoSuchProcess:
        return []


def test_the_web_ui_takes_an_approval_from_its_own_page_alone(night):
    request = asked(night.run(code=3, deliver="merge"))["job"]
    ui = Service(night.crew).ui
    path = f"{NAMESPACE}/workflows/{night.id}/signal/approve"

    with closing(HTTPConnection(urlsplit(ui).netloc, timeout=60)) as browser:
        cookie = send(browser, "/api/v1/settings", {}).headers["Set-Cookie"].partition(";")[0]
        csrf = {"Cookie": cookie, "X-CSRF-Token": cookie.partition("=")[2]}

        def approve(by, headers):
            word = json.dumps({"request": request, "by": by})
            payload = {"metadata": {"encoding": encoded("json/plain")}, "data": encoded(word)}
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

    wait_for(lambda: night.status()["status"] == "finished")
    assert [word["by"] for word in night.events("word.heard")] == ["the owner"]


def test_setup_has_the_hosts_network_but_not_temporal(night, model, tmp_path):
    service, gate = Service(night.crew), Gate(tmp_path / "gates", "setup")
    temporal = find_program("temporal")
    count = f"{temporal} workflow count --address {service.address} --client-connect-timeout 20s"
    model.respond = plays(bash("cat seen.log; touch new"), SUBMIT)
    night.repo.commit({".gitignore": "seen.log\n"})
    night.start(
        setup=f"({status_line(service.ui)}; {count}) > seen.log 2>&1; {gate.command}",
        sandbox={"read": [str(tmp_path / "gates"), str(temporal.parent)]},
    )
    gate.reached()

    assert night.crew.temporal("workflow", "count").returncode == 0
    gate.open()
    night.wait()

    [seen] = model.of("coder")[1].results
    assert seen.startswith("HTTP/1.1 403\n") and "failed reaching server" in seen


@pytest.mark.slow
def test_with_no_bubblewrap_the_service_starts_and_says_what_is_open(own_night, tmp_path):
    crew, bwrap = own_night.crew, tmp_path / "bin/bwrap"
    bwrap.parent.mkdir()
    bwrap.write_text("#!/bin/sh\necho 'bwrap: No permissions' >&2; exit 1\n")
    bwrap.chmod(0o755)
    crew.env["PATH"] = f"{bwrap.parent}{os.pathsep}{crew.env['PATH']}"

    up = crew("up")
    doctor = crew("doctor", "--config", own_night.configure(), code=None)

    for said in (up.stderr, doctor.stdout + doctor.stderr):
        said = " ".join(said.split())
        assert "Any user or program on this machine" in said
        assert "a network of its own: bwrap: No permissions" in said
    assert crew.temporal("workflow", "count").returncode == 0


@pytest.mark.slow
def test_the_server_comes_back_whichever_process_around_it_dies(own_crew):
    for depth in range(3):
        before = Service(own_crew)
        between = before.server.parents()[:3]
        assert between[-1] == before.relay

        kill(between[depth])

        wait_for(lambda: Service(own_crew).server != before.server)  # noqa: B023
        assert Service(own_crew).address == before.address
        assert processes_in(own_crew.home).isdisjoint([before.server, *between])
        assert own_crew.temporal("workflow", "count").returncode == 0
