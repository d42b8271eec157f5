"""Started by `nightcrew replay`, in a scratch home, as `nightcrew` imports no activity.

It reads a `ReplayInput` from its argument, and prints a `ReplayResult` or exits 2 with the cause.
"""

import gc

if __name__ == "__main__":
    gc.set_threshold(100_000)  # The imports make many objects and little garbage.

import sys
from pathlib import Path

from activities.replay.offline import ReplayJournal
from activities.replay.replayer import Replayer
from activities.runtime.this_worker import this_worker
from nightcrew.core.errors import Problem
from nightcrew.journal.store import Journal
from nightcrew.rewind.bottles import open_bottle
from nightcrew.rewind.recordings import recording_of
from nightcrew.rewind.replay_results import ReplayInput, ReplayResult


def replay(asked: ReplayInput) -> ReplayResult:
    if asked.run is None:
        recording = open_bottle(Path(asked.file))
    else:
        journal = this_worker().journal if this_worker().home.shared else Journal(Path(asked.file))
        recording = recording_of(journal, journal.run(asked.run))
    this_worker().journal = offline = ReplayJournal(recording, bottled=asked.run is None)
    return Replayer(recording, offline, asked.pinned_prompts).result()


if __name__ == "__main__":
    try:
        print(replay(ReplayInput.model_validate_json(sys.argv[1])).model_dump_json())
    except Problem as problem:
        print(problem)
        sys.exit(2)
    finally:
        gc.freeze()  # Skips the garbage collection of every imported module at exit.
