"""A long run that had to be folded from its first event is stored for the next reader."""

import pytest

from nightcrew.core.state import events as e
from nightcrew.journal import state_cache


@pytest.fixture
def upgraded(sim, monkeypatch):
    sim.start()
    with sim.write() as tx:
        tx.append("night", [e.TaskFlagged(task="job", flag="x")] * 600 + [e.RunFinished()])
    monkeypatch.setattr(state_cache, "_FOLD_VERSION", b"newer")
    return sim


def stored(sim):
    with sim.journal.read() as connection:
        return state_cache.load_state(connection, "night")


def test_a_reader_replaces_a_stale_fold(upgraded):
    assert stored(upgraded) is None

    assert upgraded.reopened() == stored(upgraded) == upgraded.refolded()


def test_a_reader_does_not_wait_for_a_writer_to_do_so(upgraded):
    with upgraded.write():
        assert upgraded.reopened().finished

    assert stored(upgraded) is None
