"""Here `cli` and `scenario` work in the test's own process, with no Temporal server."""

import os
from unittest.mock import patch

import pytest

from tests.support.cli import Scenario
from tests.support.inline import inline_cli


@pytest.fixture(scope="module")
def cli(tmp_path_factory):
    """A home that the tests of one file share."""
    with inline_cli(tmp_path_factory.mktemp("shared") / "home") as cli:
        yield cli


@pytest.fixture
def scenario(cli, repo, model):
    with patch.dict(os.environ):
        yield Scenario(cli, repo, model)
        cli.worker.stop()


@pytest.fixture
def own_cli(tmp_path):
    """A home for one test."""
    with inline_cli(tmp_path / "home") as cli:
        yield cli


@pytest.fixture
def own_scenario(own_cli, repo, model):
    return Scenario(own_cli, repo, model)
