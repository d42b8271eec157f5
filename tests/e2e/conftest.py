"""Here each command is a process, and `cli` and `scenario` have a real service behind them."""

from contextlib import ExitStack
from unittest.mock import patch
from uuid import uuid4

import pytest

from tests.support.cli import Cli, Scenario
from tests.support.service import Service, Workers


@pytest.fixture(scope="package")
def cli(tmp_path_factory):
    """A service that many tests share. Its processes may be killed, and start again."""
    cli = Cli(tmp_path_factory.mktemp("shared") / "home")
    yield cli
    cli("down")


@pytest.fixture
def scenario(cli, repo, model):
    return Scenario(cli, repo, model)


@pytest.fixture
def own_cli(tmp_path):
    """A home for one test. It costs seconds to start its service, which `workers` spares."""
    cli = Cli(tmp_path / "home")
    yield cli
    cli("down")


@pytest.fixture
def own_scenario(own_cli, repo, model):
    return Scenario(own_cli, repo, model)


@pytest.fixture
def workers(cli, own_cli):
    """Aims `own_cli` at the shared server, with a task queue that only these workers serve."""
    aim = {"TEMPORAL_ADDRESS": Service(cli).address, "NIGHTCREW_TASK_QUEUE": uuid4().hex}
    with patch.dict(own_cli.env, aim, NIGHTCREW_DEPLOY="off"), ExitStack() as stack:
        yield Workers(own_cli, stack)
