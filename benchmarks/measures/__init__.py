"""Each measure is a function from the bench to its findings."""

from collections.abc import Callable

from benchmarks.bench import Bench, Findings
from benchmarks.measures import (
    commands,
    continue_as_new,
    following,
    growth,
    loops,
    many,
    merge_queue,
    oversized,
    second_night,
    snapshots,
    submission,
    subscriptions,
    tokens,
)

SECTIONS: dict[str, dict[str, Callable[[Bench], Findings]]] = {
    "night": {
        "second-night": second_night.second_night,
        "submit": submission.submit,
        "merges": merge_queue.merges,
        "continue-as-new": continue_as_new.continue_as_new,
        "oversized": oversized.oversized,
    },
    "turns": {"short": loops.short, "long": loops.long, "recovery": loops.recovery},
    "scale": {
        "endurance": growth.endurance,
        "prefix": growth.prefix,
        "crowd": many.crowd,
        "backlog": many.backlog,
        "parked": many.parked,
        "snapshot": snapshots.snapshot,
        "startup": commands.startup,
    },
    "following": {"following": following.following},
    "subscriptions": {"subscriptions": subscriptions.subscriptions},
    "tokens": {"tokens": tokens.tokens},
}
"""Those of docs/reference/performance.md."""
MEASURES = {name: measure for section in SECTIONS.values() for name, measure in section.items()}
