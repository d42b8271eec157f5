"""`allow_hosts` and `forward_ports`, against servers that the tests start."""

import base64
import http.server
import threading
from dataclasses import replace
from functools import partial

import psutil
import pytest

from nightcrew.core.limits.network import Host, may_lead_to
from nightcrew.core.settings import SandboxSettings
from nightcrew.host.home import Home
from nightcrew.host.web_address import serving, set_public_url
from nightcrew.service.guarded_hosts import guarded_hosts
from tests.support.cli import wait_for
from tests.support.network import PATH, fetching
from tests.support.workspaces import TaskFiles

NO_PROXY = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), "")


class Echo(http.server.BaseHTTPRequestHandler):
    """A site, or a proxy that plays every site itself."""

    def do_GET(self, said=None):
        self.server.seen.append((self.path, self.headers["Proxy-Authorization"]))
        self.send_response(200)
        self.end_headers()
        self.wfile.write((said or f"got {self.path}").encode())

    def do_POST(self):
        total = 0
        while size := int(self.rfile.readline(), 16):
            total += len(self.rfile.read(size + 2)) - 2
        self.rfile.readline()
        self.do_GET(f"got {total} bytes")

    def do_CONNECT(self):
        self.server.seen.append((self.path, self.headers["Proxy-Authorization"]))
        self.send_response(200)
        self.end_headers()
        self.close_connection = False

    def log_message(self, *_):
        pass


@pytest.fixture
def site():
    servers = []

    def start():
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Echo)
        server.seen, server.port = [], server.server_port
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def files_for(repo, variables=None, **sandbox):
    return TaskFiles(repo, variables={"PATH": PATH} | NO_PROXY | (variables or {}), **sandbox)


def test_a_listed_host_is_reached_and_any_other_is_refused_with_the_reason(repo, site):
    ours = site()
    listed, other = f"localhost:{ours.port}", f"127.0.0.1:{ours.port}"
    task_files = files_for(repo, allow_hosts=("localhost",))
    urls = [f"http://{listed}/a?b=c", f"http://{listed}/upload", f"tunnel:{listed}"]
    urls += [f"tunnel:{other}", f"http://{other}/direct"]
    why = f"{other} is not in sandbox.allow_hosts, which lists: localhost."
    assert task_files.bash(fetching(*urls)).splitlines() == [
        *("got /a?b=c", "got 900000 bytes", "got /tunnelled", "failed", "failed"),
        *("", f"[sandbox: {why}]"),
    ]
    assert task_files.bash("no_proxy= " + fetching(f"http://{other}/")).startswith(f"403 {why}\n")
    assert len(ours.seen) == 3


def test_only_the_listed_ports_are_forwarded_and_a_dead_one_is_explained(repo, site):
    forwarded, named, other, dead = site(), site(), site(), site()
    dead.shutdown()
    dead.server_close()
    task_files = files_for(
        repo, forward_ports=(forwarded.port, dead.port), allow_hosts=(f"localhost:{named.port}",)
    )
    urls = [f"http://localhost:{server.port}/" for server in (forwarded, named, other, dead)]
    *results, _, remark = task_files.bash(fetching(*urls, f"tunnel:localhost:{other.port}")).split(
        "\n"
    )[:-1]
    assert results == ["got /", "got /", "failed", "failed", "failed"]
    assert remark.endswith(f"cannot reach localhost:{dead.port}: nothing listens there.]")
    assert not other.seen


def test_what_a_command_sends_last_gets_through_and_nothing_stays_open(repo, site):
    port = (ours := site()).port
    task_files = TaskFiles(repo, variables={"PATH": "/usr/bin"}, forward_ports=(port,))
    send = f"printf 'GET / HTTP/1.0\\r\\n\\r\\n' > /dev/tcp/127.0.0.1/{port}"
    task_files.bash(f"for i in 1 2 3 4; do {send}; done")
    wait_for(lambda: len(ours.seen) == 4)
    assert not [c for c in psutil.Process().net_connections() if c.raddr and c.raddr.port == port]


def test_the_hosts_own_proxy_is_used_with_a_login_that_commands_never_see(repo, site, monkeypatch):
    async def unknown(name):
        return []

    # As behind a firewall.
    monkeypatch.setattr("nightcrew.workspace.sandbox.proxy._resolve", unknown)
    upstream = site()
    url = f"http://me:pa%24%24-w0rd@127.0.0.1:{upstream.port}"
    variables = {"http_proxy": url, "https_proxy": url, "no_proxy": "exempt.example.test"}
    task_files = files_for(repo, variables, allow_hosts=("*.example.test",))
    urls = ["http://a.example.test/x", "tunnel:b.example.test:443", "http://exempt.example.test/"]
    lines = task_files.bash(fetching(*urls, "http://badexample.test/") + "; env").splitlines()
    assert lines[:2] == ["got http://a.example.test/x", "got /tunnelled"]
    assert [line[:3] for line in lines[2:4]] == ["502", "403"]
    login = "Basic " + base64.b64encode(b"me:pa$$-w0rd").decode()
    assert upstream.seen == [
        *(("http://a.example.test/x", login), ("b.example.test:443", login)),
        ("/tunnelled", None),
    ]
    assert "w0rd" not in "".join(lines)


def test_the_page_is_out_of_reach_from_the_moment_that_it_is_served(repo, site):
    page = site()
    task_files = files_for(repo, forward_ports=(page.port,), allow_hosts=("localhost",))
    recipe = task_files.workspaces.recipe
    sandbox = replace(recipe.sandbox, guarded=partial(guarded_hosts, task_files.home))
    task_files.workspaces = replace(task_files.workspaces, recipe=replace(recipe, sandbox=sandbox))
    command = fetching(f"http://127.0.0.1:{page.port}/", f"tunnel:localhost:{page.port}")
    refused = (
        "failed\nfailed\n\n[sandbox: localhost:%d is nightcrew's own, and never within reach.]"
    )
    with serving(task_files.home, page.port):
        assert task_files.bash(command) == refused % page.port
    assert task_files.bash(command) == "got /\ngot /tunnelled\n"
    set_public_url(task_files.home, f"http://127.0.0.1:{page.port}")
    assert task_files.bash(command) == refused % page.port
    assert len(page.seen) == 2


def test_a_server_of_ones_own_is_guarded_with_the_ports_beside_it(tmp_path, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", "temporal.example.test:7233")
    guarded = guarded_hosts(Home(tmp_path))
    assert guarded == {Host("temporal.example.test", port) for port in (7233, 7243, 8233)}


@pytest.mark.parametrize(
    ("entry", "address", "allowed"),
    [
        ("*.example.test", "192.0.2.1", True),
        ("*.example.test:80", "192.0.2.1", False),
        ("example.test", "192.0.2.1", False),
        ("*.example.test", "127.0.0.1", False),
        ("*.example.test", "::ffff:127.0.0.1", False),
        ("*.example.test", "0.0.0.0", False),
        ("A.Example.Test.", "127.0.0.1", True),
        ("a.example.test", "fe80::1", False),
    ],
)
def test_a_name_that_leads_inward_takes_an_exact_entry(entry, address, allowed):
    assert may_lead_to([Host.parse(entry)], Host("a.example.test", 443), address) == allowed


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"allow_hosts": ["https://example.test/simple"]}, "no scheme or path"),
        ({"allow_hosts": ["*"]}, "no scheme or path"),
        ({"allow_hosts": ["example.test:99999"]}, "no scheme or path"),
        ({"forward_ports": [80]}, "from 1024"),
        ({"kind": "none", "allow_hosts": ["example.test"]}, "cannot be enforced"),
        ({"kind": "none", "forward_ports": [5432]}, "cannot be enforced"),
        ({"copy_files": ["../.env"]}, "under the top of the repository"),
        ({"copy_files": [".git/config"]}, "under the top of the repository"),
        ({"setup_secrets": ["TOKEN"], "env": {"TOKEN": "x"}}, "which every command sees"),
    ],
)
def test_settings_that_cannot_hold_are_refused(settings, why):
    with pytest.raises(ValueError, match=why):
        SandboxSettings(**settings)
