"""The page, served on loopback by the command or by this process, and a plain client for it."""

import html
import json
import re
import signal
import subprocess
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from http.client import HTTPConnection, HTTPMessage
from unittest.mock import patch
from urllib.parse import urlencode

from nightcrew.core.errors import Unavailable
from nightcrew.host.home import Home
from nightcrew.views.report.audit import audit
from nightcrew.web.server import open_site
from nightcrew.web.session import PageSession
from tests.support.cli import NIGHTCREW


@dataclass
class Reply:
    status: int
    headers: HTTPMessage
    body: str

    @property
    def text(self):
        """What a reader sees."""
        return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", self.body)).split())

    @property
    def links(self):
        return {html.unescape(link) for link in re.findall(r'<a [^>]*href="([^"#]+)', self.body)}


@dataclass(frozen=True)
class Client:
    url: str
    token: str | None

    def holding(self, token):
        return replace(self, token=token)

    def get(self, path, status=200, **headers):
        return self._send("GET", path, None, status, {"accept": "text/html"} | headers)

    def post(self, path, form=None, status=200, **headers):
        return self._send("POST", path, urlencode(form or {}), status, headers)

    def _send(self, method, path, body, status, headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        headers |= {"authorization": f"Bearer {self.token}"} if self.token else {}
        with closing(HTTPConnection(self.url.removeprefix("http://"), timeout=200)) as line:
            line.request(method, path, body, headers)
            response = line.getresponse()
            reply = Reply(response.status, response.headers, response.read().decode())
        assert reply.status == status, f"{path}: {reply.status} {reply.text[:500]}"
        return reply


@contextmanager
def served_here(home):
    with open_site(Home(home), "127.0.0.1", 0) as site:
        thread = threading.Thread(target=site.serve)
        thread.start()
        try:
            yield Client(site.url, site.token)
        finally:
            site.server.should_exit = True
            thread.join()


@contextmanager
def served_without_temporal(sim):
    away = Unavailable("Cannot reach Temporal.")
    down = patch.object(PageSession, "wake", side_effect=away)
    unstarted = patch("nightcrew.service.embedded.control.begin_starting", side_effect=away)
    with down, unstarted, served_here(sim.path.parent) as client:
        yield client


def commands_of(sim, id="night"):
    entries = audit(sim.journal, sim.journal.run(id))
    return [(entry.word, entry.by, entry.via) for entry in entries if not entry.ignored]


@contextmanager
def served_by_command(cli):
    command = [NIGHTCREW, "web", "--port", "0", "--json"]
    with subprocess.Popen(command, env=cli.env, stdout=subprocess.PIPE) as process:
        try:
            printed = json.loads(process.stdout.readline())
            yield Client(printed["url"], printed["token"])
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 0
