"""Looking at a run of 10,000 turns reads no body that was not asked for."""

import pytest
from sqlalchemy import Engine, event

from tests.support.long_run import write_long_run
from tests.support.reader import Reader, nodes

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def reader(tmp_path_factory):
    write_long_run(home := tmp_path_factory.mktemp("long"))
    return Reader(home)


@pytest.fixture
def blobs_read():
    """Counted at the database, so that no other way to a blob can go unseen."""
    statements = []

    def note(connection, cursor, statement, *_):
        statements.extend([statement] * ("blobs" in statement))

    event.listen(Engine, "before_cursor_execute", note)
    yield statements
    event.remove(Engine, "before_cursor_execute", note)


def test_the_trace_and_the_metrics_read_no_body(reader, blobs_read):
    shown = reader("trace", "night")
    page = reader.json("trace", "night", "--turns", "5000-5001")

    assert "Of job's 10,000 turns, this shows turns 9901 to 10000" in shown
    assert len(shown.splitlines()) < 310
    assert [turn["name"] for turn in nodes(page, kind="turn")] == ["job@5000", "job@5001"]
    assert reader.json("metrics")["total"]["spent"]["turns"] == page["spent"]["turns"] == 10_000
    assert not blobs_read


def test_a_context_reads_only_the_bodies_that_it_is_made_from(reader, blobs_read):
    view = reader.json("context", "night", "job@9950")

    assert view["messages"][-1]["text"].startswith("Output 9949.")
    assert len(blobs_read) == 50 + 100  # The requests that lead to it, and its messages.
