import signal

import pytest
from hypothesis import settings

from tests.support.cli import Crew, Night, Repo
from tests.support.inline import inline_night
from tests.support.journals import Desk
from tests.support.model_server import ModelServer

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would every command that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def crew(tmp_path_factory):
    """A service that many tests share. A test that kills or counts takes `own_crew`."""
    crew = Crew(tmp_path_factory.mktemp("shared") / "home")
    yield crew
    crew("down")


@pytest.fixture
def own_crew(tmp_path):
    crew = Crew(tmp_path / "home")
    yield crew
    crew("down")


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
def night(crew, repo, model):
    return Night(crew, repo, model)


@pytest.fixture
def own_night(own_crew, repo, model):
    return Night(own_crew, repo, model)


@pytest.fixture
def inline(repo, model, tmp_path, monkeypatch):
    yield from inline_night(repo, model, tmp_path / "home", monkeypatch)


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path / "journal.db")
