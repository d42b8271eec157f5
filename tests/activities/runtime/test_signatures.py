"""Signatures, the rules that check them, and which servers of one's own count as open."""

import runpy
import socket
from asyncio import sleep
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import get_args, get_type_hints

import pytest
from temporalio.exceptions import ApplicationError
from temporalio.service import ConnectConfig, TLSConfig
from temporalio.testing import ActivityEnvironment

from activities.bookkeeping import RunInput, RunNews, close_run
from activities.doctor.workspace import clean_up
from activities.registry import ACTIVITIES
from activities.runtime import signature_guard
from activities.runtime.signature_guard import DO_WHAT_IS_DUE, ONLY_CALL_TEMPORAL, STEPS
from activities.runtime.this_worker import WorkerContext
from activities.schedules.scheduler import Trigger
from nightcrew.core.errors import BadInput
from nightcrew.core.state.events import StepKind
from nightcrew.doctor.findings import DoctorInput
from nightcrew.host.home import Home
from nightcrew.service.embedded.open_server import (
    is_signing_address,
    set_open,
    signed_id,
    signing_address,
)
from nightcrew.service.embedded.signatures import Key, open_envelope
from nightcrew.service.worker.open_address import ALLOW, check_not_open


def test_a_signature_is_good_only_for_its_subject_its_key_and_its_time():
    key = Key(b"one")
    signature, text = open_envelope(key.envelope('{"usd": 1}\n', "run", "top_up"))
    expiry, _, rest = signature.partition(".")

    assert text == '{"usd": 1}\n' and key.verify(signature, "run", "top_up", text)
    assert not key.verify(signature, "run", "top_up", '{"usd": 9}\n')
    assert not key.verify(signature, "runtop", "_up", text)
    assert not key.verify(f"{int(expiry) + 1}.{rest}", "run", "top_up", text)
    assert not Key(b"two").verify(signature, "run", "top_up", text)
    assert not key.verify(key.sign("run", seconds=-1), "run")


def test_each_activity_has_a_rule_for_an_open_server():
    others = set(ACTIVITIES) - {*STEPS, *DO_WHAT_IS_DUE, *ONLY_CALL_TEMPORAL, close_run, clean_up}
    arguments = {next(iter(get_type_hints(activity).values())) for activity in others}

    assert arguments == {RunInput, RunNews, DoctorInput, Trigger}
    assert sorted(STEPS.values()) == sorted(get_args(StepKind))


def test_a_home_with_a_long_path_has_an_address_that_fits_a_socket(tmp_path):
    home = Home(tmp_path / ("long" * 30))
    home.path.mkdir()
    set_open(home, True)
    path = Path((address := signing_address(home)).removeprefix("unix://"))

    with socket.create_server(str(path), family=socket.AF_UNIX):
        assert is_signing_address(home, address) and not is_signing_address(Home(tmp_path), address)
    path.parent.unlink()
    assert (home.path / "service/signer").is_socket()


@pytest.mark.parametrize("address", ["localhost:7233", "127.0.0.2:7233", "[::1]:7233"])
def test_a_server_on_loopback_needs_credentials_or_consent(address, monkeypatch):
    monkeypatch.delenv(ALLOW, raising=False)
    for tls in (None, TLSConfig()):
        with pytest.raises(BadInput, match=ALLOW):
            check_not_open(ConnectConfig(address, tls=tls))

    check_not_open(ConnectConfig(address, api_key="key"))
    check_not_open(ConnectConfig(address, tls=TLSConfig(client_cert=b"certificate")))
    check_not_open(ConnectConfig("192.0.2.1:7233"))
    monkeypatch.setenv(ALLOW, "1")
    check_not_open(ConnectConfig(address))


def test_closing_the_server_deletes_its_database_and_nothing_beside_it(tmp_path):
    folder = (home := Home(tmp_path)).folder("temporal")
    for name in ("temporal.db", "temporal.db-wal", "notes"):
        (folder / name).touch()
    set_open(home, True)
    set_open(home, False)
    assert [path.name for path in folder.iterdir()] == ["notes"]


@pytest.mark.parametrize("command", ["doctor", "schedule now"])
async def test_a_signature_that_costs_money_is_used_once_even_by_a_later_worker(
    sim, tmp_path, monkeypatch, command
):
    set_open(home := Home(tmp_path), True)
    doctor = DoctorInput(id="doctor-1", pins=sim.start()[0].run.pins)
    subject = doctor.model_dump_json() if command == "doctor" else "chores"
    id = signed_id(home, "workflow", command, subject)

    async def deliver(due):
        guard = runpy.run_path(signature_guard.__file__)  # With nothing in its memory.
        given = doctor if command == "doctor" else Trigger(schedule="chores", due=due, by_hand=True)
        environment = ActivityEnvironment()
        environment.info = replace(environment.info, workflow_id=id)
        call = SimpleNamespace(fn=print, args=[given])
        return await environment.run(guard["check_signatures"], call, partial(sleep, 0, "ran"))

    worker = WorkerContext(home, sim.journal, embedded=True)
    monkeypatch.setattr("activities.runtime.this_worker.this_worker", lambda: worker)
    assert await deliver(due=1) == "ran"
    with pytest.raises(ApplicationError, match="no valid signature"):
        await deliver(due=2)
