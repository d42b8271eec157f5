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

MEASURES: dict[str, Callable[[Bench], Findings]] = {
    "short": loops.short,
    "long": loops.long,
    "recovery": loops.recovery,
    "endurance": growth.endurance,
    "prefix": growth.prefix,
    "crowd": many.crowd,
    "backlog": many.backlog,
    "continue-as-new": continue_as_new.continue_as_new,
    "parked": many.parked,
    "merges": merge_queue.merges,
    "following": following.following,
    "second-night": second_night.second_night,
    "submit": submission.submit,
    "snapshot": snapshots.snapshot,
    "startup": commands.startup,
    "subscriptions": subscriptions.subscriptions,
    "oversized": oversized.oversized,
    "tokens": tokens.tokens,
}
