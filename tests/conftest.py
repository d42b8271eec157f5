import signal

import pytest
from hypothesis import settings

from tests.support.cli import Cli, Repo, Scenario
from tests.support.inline import inline_scenario
from tests.support.journals import Simulator
from tests.support.model_server import ModelServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would every command that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def cli(tmp_path_factory):
    """A service that many tests share. A test that kills or counts takes `own_crew`."""
    cli = Cli(tmp_path_factory.mktemp("shared") / "home")
    yield cli
    cli("down")


@pytest.fixture
def own_cli(tmp_path):
    cli = Cli(tmp_path / "home")
    yield cli
    cli("down")


@pytest.fixture
def repo(tmp_path):
    return Repo(tmp_path / "repo")


@pytest.fixture
def model():
    server = ModelServer()
    yield server
    server.close()
    assert not server.refused


@pytest.fixture
def scenario(cli, repo, model):
    return Scenario(cli, repo, model)


@pytest.fixture
def own_scenario(own_cli, repo, model):
    return Scenario(own_cli, repo, model)


@pytest.fixture
def inline(repo, model, tmp_path, monkeypatch):
    yield from inline_scenario(repo, model, tmp_path / "home", monkeypatch)


@pytest.fixture
def sim(tmp_path):
    return Simulator(tmp_path / "journal.db")
