"""The queries `report` and `card` stay within Temporal's limits of time and size."""

import json
import threading
import time

import pytest
from temporalio.exceptions import ApplicationError

from activities.runtime import queries
from activities.runtime.this_worker import WorkerContext
from nightcrew.host.home import Home
from nightcrew.views.document import Commands, Output, Paragraph
from nightcrew.views.temporal_ui import bounded_markdown


@pytest.fixture
def driver(sim, tmp_path, monkeypatch):
    monkeypatch.setattr(queries, "this_worker", lambda: WorkerContext(Home(tmp_path), sim.journal))
    return sim.start()[0]


@pytest.mark.parametrize(
    ("payload", "cause"),
    [('{"request": "abc"}', "no request `abc`"), ("null", "takes"), ("{", "takes")],
)
def test_a_card_that_cannot_be_shown_says_why(driver, payload, cause):
    with pytest.raises(ApplicationError, match=cause):
        queries.Pages("night").card(payload)


@pytest.mark.parametrize("changed", [False, True])
def test_a_late_page_fails_in_time_and_is_kept_while_it_is_true(driver, monkeypatch, changed):
    report, made, release = queries.report, [], threading.Event()

    def slowly(*arguments):
        made.append(release.wait(30))
        return report(*arguments)

    monkeypatch.setattr(queries, "report", slowly)
    with monkeypatch.context() as hurried:
        hurried.setattr(queries, "_PATIENCE", 0.2)
        pages, began = queries.Pages("night"), time.monotonic()
        for _ in range(20):  # As in one activation.
            with pytest.raises(ApplicationError, match="Ask again"):
                pages.report()
        assert time.monotonic() - began < 2
    release.set()
    queries._late["night", None].result()
    if changed:
        driver.command("pause")

    assert ("is paused" in queries.Pages("night").report()) == changed
    assert len(made) == 1 + changed


@pytest.mark.parametrize(
    "body", [[Output("+😀\n" * 200_000, diff=True)], [Paragraph("word " * 200)] * 600]
)
def test_a_huge_page_is_cut_and_keeps_its_answers(body):
    text = bounded_markdown([*body, Commands([("nightcrew approve abc", "yes")])], "the command")

    assert len(json.dumps(text)) < 512_000
    assert "the command" in text and "left out" in text and "nightcrew approve abc" in text
