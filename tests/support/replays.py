"""Replaying in the test's own process, where the code can be altered and is imported once."""

from pathlib import Path
from unittest.mock import patch

from activities.replay.offline import ReplayJournal
from activities.replay.replayer import Replayer
from activities.runtime import this_worker
from nightcrew.rewind.bottles import open_bottle
from nightcrew.rewind.recordings import recording_of


def replay(recording, pinned_prompts=False):
    """`recording` may be the path of a bottle."""
    recording = open_bottle(recording) if isinstance(recording, Path) else recording
    journal = ReplayJournal(recording)
    this_worker.this_worker.cache_clear()
    try:
        with (
            patch.object(this_worker, "Home"),
            patch.object(this_worker, "Journal", lambda _: journal),
        ):
            return Replayer(recording, journal, pinned_prompts).result()
    finally:
        this_worker.this_worker.cache_clear()


def assert_replays(cli, run):
    cli.settle()
    with cli.journal() as journal:
        found = replay(recording_of(journal, journal.run(run)))
    assert found.same, found.difference
    return found
