"""Parts of a worker that can be tried with no server."""

import asyncio
import os
import sys
from unittest.mock import AsyncMock

import pytest
from temporalio.service import RPCError, RPCStatusCode

from activities.runtime.deployment import Deployment
from nightcrew.core.errors import Unavailable
from nightcrew.host.keep_awake import Inhibitor
from nightcrew.service.client import Temporal
from nightcrew.service.deploys.build import this_build
from nightcrew.service.deploys.promotion import LiveBuilds
from nightcrew.service.deploys.rollout import Builds, Rollout
from nightcrew.service.embedded.record import Process
from tests.support.cli import wait_for


def test_a_refusal_ends_a_worker_only_if_the_server_has_never_allowed_versioning(monkeypatch):
    denied = RPCError("Request unauthorized.", RPCStatusCode.PERMISSION_DENIED, b"")
    builds = Builds(known=("newer", this_build().id))
    monkeypatch.delenv("NIGHTCREW_DEPLOY", raising=False)
    monkeypatch.setattr(Rollout, "builds", AsyncMock(side_effect=[denied, builds, denied]))
    monkeypatch.setattr(Rollout, "last_polls", AsyncMock(return_value={}))
    deployment = Deployment(Temporal(None, "queue", None), embedded=False)

    with pytest.raises(Unavailable, match="NIGHTCREW_DEPLOY=off"):
        asyncio.run(deployment.reconcile())
    assert asyncio.run(deployment.reconcile()) == asyncio.run(deployment.reconcile()) > 0


def test_an_older_build_takes_over_only_when_the_newer_has_stopped_asking_for_work():
    live = LiveBuilds()

    def elected(now, **polls):
        return live.newest("old", ["new", "old"], polls, now)

    assert [elected(0, new=7), elected(80, new=67), elected(160, new=67)] == ["new"] * 3
    assert elected(175, new=67) == "old"
    assert elected(180, new=190) == "new"
    assert [elected(185), elected(200)] == ["new", "old"]


def test_a_process_on_record_is_not_taken_for_its_double_after_a_reboot():
    recorded = Process.of(os.getpid())

    assert recorded.alive
    assert not recorded.but(boot="the one before").alive


def test_an_inhibitor_that_fails_is_reported_once(caplog):
    inhibitor = Inhibitor([sys.executable, "-c", "raise SystemExit('Access denied')"])

    wait_for(lambda: inhibitor.set(True) or caplog.messages)
    inhibitor.set(True)

    assert [message.rpartition(": ")[2] for message in caplog.messages] == ["Access denied"]
