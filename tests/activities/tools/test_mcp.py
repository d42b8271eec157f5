"""Tools on a real MCP server: free if listed as read-only, and otherwise once, after approval."""

import os
import socket
import sys
import threading
from contextlib import ExitStack

import pytest

from activities.tools.mcp_client import Connection
from nightcrew.core.errors import BadInput, Unanswered
from nightcrew.core.settings import McpServer, Settings
from nightcrew.core.tools.mcp import offered_name
from nightcrew.core.validation import validate
from tests.support.approvals import asked, card
from tests.support.cli import wait_for
from tests.support.mcp_settings import KEYS, SERVER, closed, tracker
from tests.support.model_server import SUBMIT, Say, bash, call, plays
from tests.support.processes import running, taken_port
from tests.support.replays import assert_replays
from tests.support.simulator import REQUIRED

EDIT = bash("echo new > new.txt")


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def search(query, **server):
    connection = Connection(McpServer(**server), os.environ | KEYS, None, 200, threading.Event())
    return connection.call("search", {"query": query}, lambda: None)


def test_a_write_waits_for_approval_and_a_dead_server_leaves_a_hole(scenario, model, tmp_path):
    closes = Say([("tracker__close", {"ticket": 7}), ("tracker__close", {"ticket": 8})])
    model.respond = plays(call("tracker__search", query="slugs"), closes, EDIT, SUBMIT)
    dead = {"command": "echo 'No licence.' >&2; exit 1", "secrets": ["WEB_TOKEN"]}

    status = scenario.run(code=3, env=KEYS, mcp={"tracker": tracker(tmp_path), "dead": dead})

    first, second = model.of("coder")
    assert first.tools[-2:] == ["tracker__search", "tracker__close"]
    assert "The server dead is down" in first.system
    assert second.results == ["Ticket 7 is about slugs. ['TRACKER_TOKEN'] [redacted:TRACKER_TOKEN]"]
    assert [request["kind"] for request in status["requests"]] == ["tool"]
    assert '"ticket": 7' in card(scenario, asked(status)["job"])
    assert not closed(tmp_path)

    scenario.cli("approve", asked(status)["job"], env=KEYS)
    scenario.cli(
        "reject", asked(scenario.wait(code=3))["job"], "--reason", "Not that one.", env=KEYS
    )
    status = scenario.wait()

    assert [ticket for ticket, _ in closed(tmp_path)] == ["7"]
    done, declined = model.of("coder")[2].results[1:]
    assert done == "Closed 7." and declined.endswith("declined this call. Not that one.")
    assert not any("__" in tool for tool in model.of("reviewer")[0].tools)
    assert "dead did not answer: No licence." in status["tasks"][0]["flags"][0]
    assert status["spent"]["tool_calls"] == 6
    assert "attempt 2" in scenario.cli("trace", scenario.id).stdout
    assert_replays(scenario.cli, scenario.id)


@pytest.mark.slow
def test_over_http_with_a_token_a_timeout_and_the_breaker(scenario, model, tmp_path):
    with taken_port() as listener:
        port = listener.getsockname()[1]
    web = {"url": f"http://127.0.0.1:{port}/mcp", "token_env": "WEB_TOKEN", "read_only": ["search"]}
    searches = Say([("web__search", {"query": query}) for query in ("slugs", "hang", "again")])
    model.respond = plays(searches, EDIT, SUBMIT)

    with running(scenario.cli, SERVER, tmp_path, port, program=sys.executable):
        wait_for(lambda: listening(port))
        status = scenario.run(
            env=KEYS,
            mcp={"web": web, "keyless": {"url": web["url"], "roles": ["reviewer"]}},
            timeouts={"command": "5s"},
            retry={"breaker_failures": 1, "backoff": "30s"},
        )

    found, hung, refused = model.of("coder")[1].results
    assert found.startswith("Ticket 7 is about slugs.")
    assert "timed out after 5s" in hung and "circuit breaker is open" in refused
    assert "The server keyless is down" in model.of("reviewer")[0].system
    assert len(status["tasks"][0]["flags"]) == 2


def test_a_line_without_end_is_cut_off():
    with pytest.raises(Unanswered, match=r"^one message is over the limit of 8 MB$"):
        search("slugs", command="cat /dev/zero")


def test_a_server_that_ends_is_not_waited_for_though_its_child_holds_its_output():
    with pytest.raises(Unanswered, match="No licence"):
        search("slugs", command="sleep 600 & echo 'No licence.' >&2")


@pytest.mark.slow
@pytest.mark.parametrize("way", ["stdio", "events", "json"])
def test_a_result_may_be_large_but_not_too_large(cli, tmp_path, way):
    (tmp_path / way).touch()
    with ExitStack() as stack:
        server = tracker(tmp_path)
        if way != "stdio":
            with taken_port() as listener:
                port = listener.getsockname()[1]
            stack.enter_context(running(cli, SERVER, tmp_path, port, program=sys.executable))
            wait_for(lambda: listening(port))
            server = {"url": f"http://127.0.0.1:{port}/mcp", "token_env": "WEB_TOKEN"}

        assert len(search("7000000", **server)) == 7_000_000
        with pytest.raises(Unanswered, match=r"limit of 8 MB|8000000 byte limit"):
            search("9000000", **server)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"mcp": {"a": {}}}, "either `command`"),
        ({"mcp": {"a__b": {"command": "x"}}}, "ASCII letters"),
        ({"mcp": {"a": {"url": "https://me:pw@example.invalid"}}}, "credential"),
        ({"mcp": {"a": {"command": "x", "token_env": "T"}}}, "`token_env` is for a `url`"),
        ({"mcp": {"a": {"command": "x", "roles": ["tester"]}}}, "add [roles.tester]"),
        ({"budget": {"subagent": {"usd": 1}}}, "set `limits.spawn_depth`"),
    ],
)
def test_settings_that_could_not_work_are_refused(settings, cause):
    with pytest.raises(BadInput) as refusal:
        validate(Settings, REQUIRED | settings, "nightcrew.toml")
    assert cause in str(refusal.value)


def test_any_tool_gets_a_name_of_its_own_that_providers_take():
    names = {offered_name("docs", tool) for tool in ("a.b", "a_b", "a/b", "x" * 99, "x" * 100)}
    assert len(names) == 5 and all(name.isidentifier() and len(name) <= 64 for name in names)
