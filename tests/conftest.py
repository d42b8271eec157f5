"""What every layer may use. `cli` and `scenario` come from the conftest.py of a layer."""

import gc
import os
import signal
import sys

import pytest
from hypothesis import settings

from tests.support import launcher
from tests.support.cli import Repo
from tests.support.model_server import ModelServer
from tests.support.simulator import Simulator, new_journal

pytest_plugins = [  # For their fixtures, and for the messages of their assertions.
    f"tests.support.{name}"
    for name in ("processes", "effects", "merges", "phone", "pull_requests", "subscriptions")
]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

# A shell's background job ignores Ctrl-C, and so would every command that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)
gc.set_threshold(50_000)
# The projects under test run `python3`, which may otherwise be a version manager's slow shim.
# Each sandbox would also mount the parts of pyenv and of Rust, which no test runs.
_path = [p for p in os.get_exec_path() if "/.pyenv/" not in p and "/.cargo/" not in p]
os.environ["PATH"] = os.pathsep.join([f"{sys.base_prefix}/bin", *_path])
os.environ["NIGHTCREW_CLAUDE_CODE"] = "/nonexistent/claude"  # No test may meet a real login.


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_setupnodes(specs):
    python = launcher.start_servers()
    for spec in specs:
        spec.python = python


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    node.workerinput["launchers"] = launcher.addresses


def pytest_collection(session):
    launcher.addresses.update(getattr(session.config, "workerinput", {}).get("launchers", {}))
    gc.disable()  # The imports make many objects and little garbage.


def pytest_collection_modifyitems(config, items):
    if sys.platform != "linux":
        left_out = [item for item in items if needs_linux(item)]
        config.hook.pytest_deselected(items=left_out)
        items[:] = [item for item in items if not needs_linux(item)]


def needs_linux(item):
    """The fixtures `claude_code` and `cramped` make namespaces."""
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    names = [*item.fixturenames, *(value for value in parameters if isinstance(value, str))]
    needs = {"claude_code", "cramped", "bubblewrap"}.intersection(names)
    return needs or item.get_closest_marker("linux")


def pytest_collection_finish():
    gc.freeze()  # Or each full collection would walk all that the imports made.
    gc.enable()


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
def sim(tmp_path):
    return Simulator(new_journal(tmp_path))
