"""Running git: its pipes, and the processes that it starts."""

import os

import pytest

from nightcrew.host.files import locked, try_lock
from nightcrew.workspace.git.command import Git, GitError
from tests.support.cli import wait_for
from tests.support.workspaces import Sleepers


@pytest.fixture
def sleepers():
    with Sleepers() as sleepers:
        yield sleepers


def alias(folder, script, holding=()):
    """`git it` then runs the script as git's child, as it would ssh or a hook."""
    return Git(folder, holding=holding, config=(f"alias.it=!{script}",))


def test_more_than_a_pipe_holds_goes_in_and_comes_out_at_once(tmp_path):
    data = os.urandom(2**21)
    assert alias(tmp_path, "cat")("it", input=data) == data
    assert alias(tmp_path, "head -c 1")("it", input=data) == data[:1]


def test_a_process_that_git_leaves_running_is_not_waited_for(tmp_path, sleepers):
    """It has git's pipes, as ssh may with `ControlPersist`."""
    git = alias(tmp_path, f"{sleepers.command} & echo out; echo error >&2")

    done = git.attempt("it", timeout=10)

    assert (done.returncode, done.stdout, done.stderr) == (0, b"out\n", b"error\n")


def test_a_timeout_ends_what_git_started_and_so_frees_its_lock(tmp_path, sleepers):
    with locked(tmp_path / "lock") as lock, pytest.raises(GitError, match="did not end within"):
        alias(tmp_path, f"{sleepers.command}; true", (lock,))("it", timeout=0.5)

    os.close(wait_for(lambda: try_lock(tmp_path / "lock"), seconds=10))
