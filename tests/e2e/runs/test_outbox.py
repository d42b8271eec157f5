"""A command that has been recorded is acted on, with no further command."""

import asyncio
import json
import signal
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from http.client import HTTPException

import pytest
from temporalio.client import Client as Temporal

from nightcrew.host.home import Home
from nightcrew.journal import outbox
from nightcrew.service.client import connect_embedded
from nightcrew.service.embedded.record import read_record
from tests.support.approvals import asked, coders
from tests.support.cli import Scenario, wait_for
from tests.support.processes import running
from tests.support.service import WORKER, port_of, temporal_server
from tests.support.site import Client

DIES_BEFORE_WAKING = """
import os, nightcrew.cli, nightcrew.service.session
nightcrew.service.session.BaseSession.wake = lambda *_, **__: os.kill(os.getpid(), 9)
nightcrew.cli.main()
"""


def cut(cli, *args):
    """Give the command, and kill -9 it between recording and waking."""
    command = [sys.executable, "-P", "-c", DIES_BEFORE_WAKING, *map(str, args)]
    done = subprocess.run(command, env=cli.env, capture_output=True, text=True)
    assert done.returncode == -signal.SIGKILL, done.stderr


def finishes(cli, id):
    return wait_for(lambda: cli.status(id)["status"] == "finished")


def wait_until_idle(address, id, namespace="default"):
    """A run parks in the journal before its workflow's last plan, which would find a command."""

    async def is_idle():
        client = await Temporal.connect(address, namespace=namespace)
        it = (await client.get_workflow_handle(id).describe()).raw_description
        busy = it.pending_activities or it.pending_children
        return not (busy or it.HasField("pending_workflow_task"))

    wait_for(lambda: asyncio.run(is_idle()))


def owed(cli, workers="embedded"):
    with cli.journal() as journal:
        return [wake.run for wake in journal.ask(lambda c: outbox.pending(c, workers))]


@pytest.mark.slow
def test_a_run_and_its_approval_are_acted_on_though_each_command_was_cut(scenario):
    cut(scenario.cli, "run", "--config", scenario.configure(deliver="merge"), "--id", scenario.id)
    request = wait_for(lambda: asked(scenario.status()))["job"]
    wait_until_idle(scenario.cli.json("up")["address"], scenario.id)

    cut(scenario.cli, "approve", request)

    finishes(scenario.cli, scenario.id)
    assert scenario.repo.show("main", "new.txt") == "new\n"
    assert scenario.id not in owed(scenario.cli)


@pytest.mark.slow
def test_a_finished_run_is_added_to_and_forked_though_each_command_was_cut(scenario, model):
    model.respond = coders()
    scenario.run()

    cut(scenario.cli, "add", scenario.id, "more")
    cut(scenario.cli, "fork", scenario.id, "job@1", "--id", fork := f"{scenario.id}-fork")

    finishes(scenario.cli, scenario.id)
    finishes(scenario.cli, fork)
    assert scenario.delivered("more.txt", "more") == "more\n"


@pytest.mark.slow
def test_a_cut_command_starts_a_service_that_was_down_but_a_refused_one_does_not(own_scenario):
    scenario, cli = own_scenario, own_scenario.cli
    request = asked(scenario.run(code=3, deliver="merge"))["job"]
    cli("down")
    cli("steer", scenario.id, "no-such-task", "Hello", code=2)
    assert read_record(Home(cli.home)).supervisor is None

    cut(cli, "approve", request)

    finishes(cli, scenario.id)
    assert scenario.repo.show("main", "new.txt") == "new\n"


@pytest.mark.slow
def test_an_approval_on_a_page_that_is_then_cut_starts_the_service_and_is_acted_on(own_scenario):
    scenario, cli = own_scenario, own_scenario.cli
    request = asked(scenario.run(code=3, deliver="merge"))["job"]
    cli("down")

    serve = ("-P", "-c", DIES_BEFORE_WAKING, "web", "--port", "0", "--json")
    with running(cli, *serve, program=sys.executable) as page:
        printed = json.loads(page.stdout.readline())
        site = Client(printed["url"], printed["token"])
        with suppress(OSError, HTTPException):  # It may die before it answers.
            site.post(f"/runs/{scenario.id}/approve", {"request": request})
        assert page.wait(60) == -signal.SIGKILL

    finishes(cli, scenario.id)
    assert scenario.repo.show("main", "new.txt") == "new\n"


@pytest.mark.slow
def test_an_approval_given_while_temporal_is_down_is_acted_on_when_it_is_back(
    own_scenario, tmp_path
):
    scenario, cli, database = (
        own_scenario,
        own_scenario.cli,
        ("--db-filename", tmp_path / "temporal.db"),
    )
    with ExitStack() as stack:
        with temporal_server(cli, *database) as address:
            cli.env |= {"TEMPORAL_ADDRESS": address, "TEMPORAL_NAMESPACE": "team"}
            stack.enter_context(running(cli, WORKER, program=sys.executable))
            request = asked(scenario.run(code=3, deliver="merge"))["job"]
            wait_until_idle(address, scenario.id, "team")

        assert "recorded all the same" in cli("approve", request).stderr

        with temporal_server(cli, *database, port=port_of(address)):
            finishes(cli, scenario.id)
    assert scenario.repo.show("main", "new.txt") == "new\n"


def test_what_was_meant_for_another_server_is_not_left_to_the_embedded_one(scenario, model):
    cli, refused = scenario.cli, Scenario(scenario.cli, scenario.repo, model)
    request = asked(scenario.run(code=3, deliver="merge"))["job"]
    wait_until_idle(cli.json("up")["address"], scenario.id)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        elsewhere = {"TEMPORAL_ADDRESS": f"127.0.0.1:{deaf.getsockname()[1]}"}
        cli("approve", request, env=elsewhere)
        cli("run", "--config", refused.configure(), "--id", refused.id, code=2, env=elsewhere)

    assert (owed(cli, "queue nightcrew"), scenario.id in owed(cli)) == ([scenario.id], False)
    with cli.journal() as journal:
        assert journal.find(refused.id) is None


@pytest.mark.slow
def test_a_run_whose_id_another_journal_has_is_given_up(scenario):
    async def take_the_id():
        client = await connect_embedded(scenario.cli.json("up")["address"])
        memo = {"nightcrew-journal": "another"}
        await client.start_workflow("Run", id=scenario.id, task_queue="unserved", memo=memo)

    asyncio.run(take_the_id())

    said = scenario.cli("run", "--config", scenario.configure(), "--id", scenario.id, code=2).stderr

    assert "belongs to another journal" in said
    wait_for(lambda: scenario.id not in owed(scenario.cli))
