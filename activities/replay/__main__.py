"""Started by `nightcrew replay`, in a scratch home, as `nightcrew` imports no activity.

It reads a `Replaying` from its argument, and prints a `Replayed` or exits 2 with the cause.
"""

import sys
from pathlib import Path

from activities.replay.offline import Bodies
from activities.replay.replayer import Comparison
from activities.runtime.this_worker import this_worker
from nightcrew.core.errors import Problem
from nightcrew.journal.store import Journal
from nightcrew.rewind.bottles import open_bottle
from nightcrew.rewind.recordings import recording_of
from nightcrew.rewind.replay_results import Replayed, Replaying


def replay(asked: Replaying) -> Replayed:
    if asked.run is None:
        recording = open_bottle(Path(asked.file))
    else:
        journal = this_worker().journal if this_worker().home.shared else Journal(Path(asked.file))
        recording = recording_of(journal, journal.run(asked.run))
    this_worker().journal = bodies = Bodies(recording, bottled=asked.run is None)
    return Comparison(recording, bodies, asked.pinned_prompts).result()


if __name__ == "__main__":
    try:
        print(replay(Replaying.model_validate_json(sys.argv[1])).model_dump_json())
    except Problem as problem:
        print(problem)
        sys.exit(2)
