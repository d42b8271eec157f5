"""A ChatGPT subscription, and the tokens of its sign-in."""

import asyncio
import json
import os
import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import parse_qsl, urlsplit

import pytest

from activities.providers import openai_codex
from nightcrew.host import chatgpt_login
from nightcrew.host.home import Home
from tests.support.chatgpt import CODE, USER_CODE
from tests.support.cli import wait_for
from tests.support.direct import Talk
from tests.support.floods import json_body
from tests.support.model_server import SUBMIT, Say, bash, plays, refuse
from tests.support.odd_replies import ODD
from tests.support.processes import running
from tests.support.protocols import assert_each_request_repeats_the_one_before


@pytest.fixture
def scenario(scenario, chatgpt, model):
    os.environ.update(chatgpt.env)
    chatgpt.sign_in(scenario.cli.home)
    scenario.configure(model=model.settings("openai-codex"))
    return scenario


def everything_stored(scenario):
    with scenario.cli.journal() as journal, journal.read() as connection:
        ids = [id for (id,) in connection.exec_driver_sql("select id from blobs")]
        return b"".join(map(journal.blob, ids)) + json.dumps(scenario.events()).encode()


def test_tokens_are_refreshed_unseen_and_reach_neither_the_journal_nor_the_sandbox(
    scenario, chatgpt, model
):
    home = Home(scenario.cli.home)
    chatgpt.sign_in(home.path, lasts=5)
    usual = plays(
        Say(bash(f"cat {chatgpt_login.path(home)}").calls, thinking="Look."), None, SUBMIT
    )

    def respond(request):
        if request.turn == 1:
            chatgpt.valid.discard(chatgpt.issued[-1]["access_token"])
            return Say(bash("echo new > new.txt").calls)
        return usual(request)

    model.respond = respond

    spent = scenario.run(budget={"usd": 0.000001})["spent"]

    assert "No such file" in model.of("coder")[1].results[0]
    assert b'"encrypted_content":"signed"' in model.of("coder")[1].body
    assert chatgpt.refreshes == 2 and not scenario.events("step.failed")
    assert chatgpt_login.load(home).refresh_token in chatgpt.valid
    assert stat.S_IMODE(chatgpt_login.path(home).stat().st_mode) == 0o600
    stored = everything_stored(scenario)
    assert not [token for token in chatgpt.tokens if token.encode() in stored]
    assert spent["usd"] == 0 and spent["equivalent_usd"] > 0.001
    assert "API equivalent is not money spent" in scenario.report()
    assert scenario.cli("context", scenario.id, "job@3").stdout
    scenario.cli.settle()
    assert scenario.cli.json("replay", scenario.id)["same"]


def test_a_token_that_a_command_or_the_server_shows_is_redacted(scenario, chatgpt, model):
    token = chatgpt.issued[-1]["refresh_token"]
    usual = plays(bash(f"echo {token[::-1]} | rev; touch new.txt"), SUBMIT)
    model.respond = lambda r: refuse(500, token) if len(model.requests) == 1 else usual(r)

    scenario.run()

    assert "[redacted:CHATGPT_REFRESH]" in scenario.told()
    assert token.encode() not in everything_stored(scenario)


def test_workers_that_find_the_token_stale_refresh_it_once(scenario, chatgpt):
    login = chatgpt_login.load(Home(scenario.cli.home))
    stale = openai_codex.OpenAICodexCredentials(**dict(login))

    def refresh(_):
        return asyncio.run(openai_codex._SharedLogin(stale)._refresh_grant(stale, None))

    with ThreadPoolExecutor(4) as workers:
        fresh = {credentials.access_token for credentials in workers.map(refresh, range(4))}

    assert chatgpt.refreshes == 1 and fresh == {chatgpt.issued[-1]["access_token"]}


@pytest.mark.slow
def test_a_sign_in_that_has_ended_parks_the_run_until_there_is_a_new_one(scenario, chatgpt):
    chatgpt.valid = set()

    [request] = scenario.run(code=3)["requests"]

    assert request["kind"] == "provider" and "nightcrew login openai-codex" in request["summary"]
    chatgpt.sign_in(scenario.cli.home)
    scenario.cli("resume", scenario.id)
    scenario.wait()


def test_an_outage_of_the_sign_in_server_needs_nobody(scenario, chatgpt, model):
    chatgpt.valid.discard(chatgpt.issued[-1]["access_token"])
    chatgpt.auth_status = 503

    assert Talk(model, "openai-codex").failure(bash("ls")).fault == "outage"


def test_a_huge_answer_of_the_sign_in_server_is_an_outage(scenario, chatgpt, model):
    flood, usual = json_body('{"access_token": {"text": "'), chatgpt._answer
    chatgpt.valid.discard(chatgpt.issued[-1]["access_token"])
    chatgpt._answer = lambda path, body: (200, flood) if "oauth" in path else usual(path, body)

    failed = Talk(model, "openai-codex").failure(bash("ls"))

    assert (failed.fault, failed.billed) == ("outage", False)
    assert "not refreshed" in str(failed) and "limit of 8 MB" in str(failed)


def test_odd_replies_leave_a_valid_conversation(scenario, model):
    talk = Talk(model, "openai-codex")

    for say in ODD.values():
        talk.turn(say)

    assert talk.journalled == [request.body for request in model.requests]
    assert_each_request_repeats_the_one_before(model.requests)


@pytest.mark.slow
def test_login_by_device_code_and_logout_leave_the_codex_cli_alone(
    scenario, chatgpt, tmp_path, capfd
):
    cli, theirs = scenario.cli, tmp_path / "auth.json"
    theirs.write_text(text := json.dumps({"tokens": chatgpt.issued[-1]}))
    os.environ["CODEX_HOME"] = str(tmp_path)

    assert "Signed out" in cli("logout", "openai-codex").stderr
    assert "nightcrew login" in cli("run", "--config", scenario.config, code=2).stderr
    assert "claude auth login" in cli("login", "claude-agent", code=2).stderr
    cli("login", "openai-codex", "--device")

    assert USER_CODE in capfd.readouterr().out
    assert chatgpt_login.load(Home(cli.home)).access_token in chatgpt.valid
    assert theirs.read_text() == text
    made = cli.json("init", "--test", "true", cwd=scenario.repo.path)
    assert made["settings"]["model"]["name"].startswith("openai-codex:")


@pytest.mark.slow
@pytest.mark.parametrize("answer", [f"code={CODE}", "error=access_denied"])
def test_login_by_browser(scenario, chatgpt, answer):
    scenario.cli("logout", "openai-codex")
    socket.create_server(("127.0.0.1", 1455)).close()  # What answers there must be ours.

    with running(
        scenario.cli, "login", "openai-codex", env=chatgpt.env | {"BROWSER": "true"}
    ) as it:
        url = next(line for line in it.stdout if line.startswith("https://"))
        state = dict(parse_qsl(urlsplit(url.strip()).query))["state"]

        def come_back():
            try:
                with closing(HTTPConnection("127.0.0.1", 1455)) as browser:
                    browser.request("GET", f"/auth/callback?state={state}&{answer}")
                    return browser.getresponse().status
            except ConnectionRefusedError:
                return None

        wait_for(come_back)
        code = it.wait()

    signed_in = chatgpt_login.load(Home(scenario.cli.home)) is not None
    assert (code, signed_in) == ((0, True) if "code" in answer else (2, False))
