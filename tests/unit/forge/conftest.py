from contextlib import closing

import pytest

from nightcrew.forge import rate_limit, rest
from nightcrew.forge.cache import Cache
from nightcrew.forge.github import threads
from tests.support.gitea_server import GiteaServer
from tests.support.github_server import GitHubServer
from tests.support.gitlab_server import GitLabServer


@pytest.fixture(autouse=True)
def a_new_process(monkeypatch):
    """What a process knows of a server outlives it, and the next may get its port."""
    monkeypatch.setattr(rest, "_RATE_LIMITS", {})
    monkeypatch.setattr(threads, "_KNOWN", Cache(room=100_000))
    monkeypatch.setattr(rate_limit, "BETWEEN_WRITES", 0)


@pytest.fixture
def github(tmp_path):
    with closing(GitHubServer(tmp_path)) as server:
        yield server
    assert not server.broken


@pytest.fixture
def gitlab(tmp_path):
    with closing(GitLabServer(tmp_path)) as server:
        yield server
    assert not server.broken


@pytest.fixture
def gitea():
    with closing(GiteaServer()) as server:
        yield server
