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
from tests.e2e.service.test_service import WORKER, port_of, temporal_server
from tests.support.approvals import asked, coders
from tests.support.cli import Night, wait_for
from tests.support.processes import running
from tests.support.site import Client

DIES_BEFORE_WAKING = """
import os, nightcrew.cli, nightcrew.service.session
nightcrew.service.session.BaseSession.wake = lambda *_, **__: os.kill(os.getpid(), 9)
nightcrew.cli.main()
"""


def cut(crew, *args):
    """Give the command, and kill -9 it between recording and waking."""
    command = [sys.executable, "-P", "-c", DIES_BEFORE_WAKING, *map(str, args)]
    done = subprocess.run(command, env=crew.env, capture_output=True, text=True)
    assert done.returncode == -signal.SIGKILL, done.stderr


def finishes(crew, id):
    return wait_for(lambda: crew.status(id)["status"] == "finished")


def wait_until_idle(address, id, namespace="default"):
    """A run parks in the journal before its workflow's last look, which would find a word too."""

    async def is_idle():
        client = await Temporal.connect(address, namespace=namespace)
        it = (await client.get_workflow_handle(id).describe()).raw_description
        busy = it.pending_activities or it.pending_children
        return not (busy or it.HasField("pending_workflow_task"))

    wait_for(lambda: asyncio.run(is_idle()))


def owed(crew, workers="embedded"):
    with crew.journal() as journal:
        return [wake.run for wake in journal.ask(lambda c: outbox.owed(c, workers))]


def test_a_run_and_its_approval_are_acted_on_though_each_command_was_cut(night):
    cut(night.crew, "run", "--config", night.configure(deliver="merge"), "--id", night.id)
    request = wait_for(lambda: asked(night.status()))["job"]
    wait_until_idle(night.crew.json("up")["address"], night.id)

    cut(night.crew, "approve", request)

    finishes(night.crew, night.id)
    assert night.repo.show("main", "new.txt") == "new\n"
    assert night.id not in owed(night.crew)


@pytest.mark.slow
def test_a_finished_run_is_added_to_and_forked_though_each_command_was_cut(night, model):
    model.respond = coders()
    night.run()

    cut(night.crew, "add", night.id, "more")
    cut(night.crew, "fork", night.id, "job@1", "--id", fork := f"{night.id}-fork")

    finishes(night.crew, night.id)
    finishes(night.crew, fork)
    assert night.delivered("more.txt", "more") == "more\n"


@pytest.mark.slow
def test_a_cut_command_starts_a_service_that_was_down_but_a_refused_one_does_not(own_night):
    night, crew = own_night, own_night.crew
    request = asked(night.run(code=3, deliver="merge"))["job"]
    crew("down")
    crew("steer", night.id, "no-such-task", "Hello", code=2)
    assert read_record(Home(crew.home)).supervisor is None

    cut(crew, "approve", request)

    finishes(crew, night.id)
    assert night.repo.show("main", "new.txt") == "new\n"


@pytest.mark.slow
def test_an_approval_on_a_page_that_is_then_cut_starts_the_service_and_is_acted_on(own_night):
    night, crew = own_night, own_night.crew
    request = asked(night.run(code=3, deliver="merge"))["job"]
    crew("down")

    serve = ("-P", "-c", DIES_BEFORE_WAKING, "web", "--port", "0", "--json")
    with running(crew, *serve, program=sys.executable) as page:
        printed = json.loads(page.stdout.readline())
        site = Client(printed["url"], printed["token"])
        with suppress(OSError, HTTPException):  # It may die before it answers.
            site.post(f"/runs/{night.id}/approve", {"request": request})
        assert page.wait(60) == -signal.SIGKILL

    finishes(crew, night.id)
    assert night.repo.show("main", "new.txt") == "new\n"


@pytest.mark.slow
def test_an_approval_given_while_temporal_is_down_is_acted_on_when_it_is_back(own_night, tmp_path):
    night, crew, database = own_night, own_night.crew, ("--db-filename", tmp_path / "temporal.db")
    with ExitStack() as stack:
        with temporal_server(crew, *database) as address:
            crew.env |= {"TEMPORAL_ADDRESS": address, "TEMPORAL_NAMESPACE": "team"}
            stack.enter_context(running(crew, WORKER, program=sys.executable))
            request = asked(night.run(code=3, deliver="merge"))["job"]
            wait_until_idle(address, night.id, "team")

        assert "recorded all the same" in crew("approve", request).stderr

        with temporal_server(crew, *database, port=port_of(address)):
            finishes(crew, night.id)
    assert night.repo.show("main", "new.txt") == "new\n"


def test_what_was_meant_for_another_server_is_not_left_to_the_embedded_one(night, model):
    crew, refused = night.crew, Night(night.crew, night.repo, model)
    request = asked(night.run(code=3, deliver="merge"))["job"]
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        elsewhere = {"TEMPORAL_ADDRESS": f"127.0.0.1:{deaf.getsockname()[1]}"}
        crew("approve", request, env=elsewhere)
        crew("run", "--config", refused.configure(), "--id", refused.id, code=2, env=elsewhere)

    assert (owed(crew, "queue nightcrew"), night.id in owed(crew)) == ([night.id], False)
    with crew.journal() as journal:
        assert journal.find(refused.id) is None


@pytest.mark.slow
def test_a_run_whose_id_another_journal_has_is_given_up(night):
    async def take_the_id():
        client = await connect_embedded(night.crew.json("up")["address"])
        memo = {"nightcrew-journal": "another"}
        await client.start_workflow("Run", id=night.id, task_queue="unserved", memo=memo)

    asyncio.run(take_the_id())

    said = night.crew("run", "--config", night.configure(), "--id", night.id, code=2).stderr

    assert "belongs to another journal" in said
    wait_for(lambda: night.id not in owed(night.crew))
