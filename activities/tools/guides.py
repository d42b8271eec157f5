"""Showing an agent the guide of each folder, the first time that it touches a file there."""

import json
from collections.abc import Iterable
from functools import lru_cache

from activities.runtime.this_worker import this_worker
from activities.step.context import pinned_prompts
from nightcrew.core.repository.guides import GUIDE_BYTES, fitting, governing
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.values import BlobId


def opening_guides(task: Task) -> list[str]:
    """Those that the first message shows: to a reviewer, the guides of the changed files."""
    of_a_change = task.role == "reviewer" and not task.checks.conclusion
    files = task.checks.rounds[-1].change.files if of_a_change else ()
    return governing(_of(task), files)


def unseen_guides(task: Task, paths: Iterable[str]) -> list[str]:
    seen = {*opening_guides(task), *task.conversation.guides}
    return [guide for guide in governing(_of(task), paths) if guide not in seen]


def render_guides(run: Run, task: Task, paths: list[str], room: int) -> str:
    guides = fitting(_of(task), paths, min(room, GUIDE_BYTES))
    return pinned_prompts(run.pins.prompts).render("folder_guides", guides=guides)


def _of(task: Task) -> dict[str, str]:
    start = task.files.start
    return _parsed(start.guides) if start and start.guides else {}


@lru_cache(8)
def _parsed(blob: BlobId) -> dict[str, str]:
    guides: dict[str, str] = json.loads(this_worker().journal.blob(blob))
    return guides
