"""Here each command is a process, and `cli` and `scenario` have a real service behind them."""

import pytest

from tests.support.cli import Cli, Scenario


@pytest.fixture(scope="session")
def cli(tmp_path_factory):
    """A service that many tests share. A test that kills or counts takes `own_cli`."""
    cli = Cli(tmp_path_factory.mktemp("shared") / "home")
    yield cli
    cli("down")


@pytest.fixture
def scenario(cli, repo, model):
    return Scenario(cli, repo, model)


@pytest.fixture
def own_cli(tmp_path):
    cli = Cli(tmp_path / "home")
    yield cli
    cli("down")


@pytest.fixture
def own_scenario(own_cli, repo, model):
    return Scenario(own_cli, repo, model)
