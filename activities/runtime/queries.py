"""Answering the queries `report` and `card`.

Temporal takes a workflow for deadlocked if one activation lasts two seconds, and a page may need
git. So a page is made on another thread. If it is late, the query fails and the next one gets it.
"""

import json
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple

from temporalio.exceptions import ApplicationError

from activities.runtime.this_worker import this_worker
from nightcrew.core.errors import BadInput, Problem
from nightcrew.core.text import one_line, suggest
from nightcrew.views.links import run_argument
from nightcrew.views.report.cards import card
from nightcrew.views.report.report import report
from nightcrew.views.temporal_ui import bounded_markdown

_PATIENCE = 1.5
_SAME_ACTIVATION = 0.02
_KEPT_FOR = 60


class _Page(NamedTuple):
    markdown: str
    seq: int
    made: float


_threads = ThreadPoolExecutor(4, thread_name_prefix="query")
_late: dict[tuple[str, str | None], Future[_Page]] = {}
"""By run and request. A closed workflow is not cached, so its `Pages` cannot hold them."""


class Pages:
    def __init__(self, run: str) -> None:
        self._run = run
        self._deadline = self._last_ended = 0.0

    def report(self) -> str:
        return self._page(None)

    def card(self, payload: str) -> str:
        try:
            given = json.loads(payload)
        except (ValueError, RecursionError):
            given = None
        request = given.get("request") if isinstance(given, dict) else given
        if not isinstance(request, str):
            raise ApplicationError('`card` takes {"request": "ID"}.', type="BadInput")
        return self._page(request)

    def _page(self, request: str | None) -> str:
        # Queries that arrive together run in one activation, and share its two seconds.
        if time.monotonic() - self._last_ended > _SAME_ACTIVATION:
            self._deadline = time.monotonic() + _PATIENCE
        try:
            for key, other in list(_late.items()):
                if other.done() and not _is_fresh(key[0], other):
                    _late.pop(key, None)
            key = self._run, request
            making = _late.pop(key, None) or _threads.submit(_make, *key)
            if not wait([making], max(self._deadline - time.monotonic(), 0)).done:
                _late[key] = making
                raise ApplicationError("It is still being written. Ask again.", type="NotReady")
            return making.result().markdown
        except Problem as problem:
            raise ApplicationError(str(problem), type=type(problem).__name__) from None
        finally:
            self._last_ended = time.monotonic()


def _is_fresh(run: str, making: Future[_Page]) -> bool:
    if making.exception() or time.monotonic() - making.result().made > _KEPT_FOR:
        return False
    return making.result().seq == this_worker().journal.run(run).seq


def _make(id: str, request: str | None) -> _Page:
    journal, home = this_worker().journal, this_worker().home
    run = journal.run(id)
    if request is None:
        page, command = report(journal, run, home), f"nightcrew report {run_argument(run)}"
    elif request in run.requests:
        page = card(journal, run, run.requests[request], home)
        command = f"nightcrew inbox {request}"
    else:
        waiting = [opened.id for opened in run.open_requests]
        hint = suggest(request, waiting) if waiting else "None is open."
        raise BadInput(f"Run {id} has no request `{one_line(request)}`. {hint}")
    return _Page(bounded_markdown(page, command), run.seq, time.monotonic())
