"""Settings for a run that opens pull requests on the stand-in for GitHub."""

from contextlib import closing

import pytest

from tests.support.gitea_server import GiteaServer
from tests.support.github_server import TOKEN, GitHubServer

ENV = {"GITHUB_TOKEN": TOKEN}

UNGATED = {"pull_requests": False}


def with_pull_requests(github, **settings):
    return {"deliver": "pull-request", "github": github.settings(), **settings}


@pytest.fixture
def github(tmp_path, repo):
    with closing(GitHubServer(tmp_path)) as server:
        server.host(repo)
        yield server
    assert not server.broken


@pytest.fixture
def gitea(repo):
    with closing(GiteaServer()) as server:
        server.host(repo)
        yield server
