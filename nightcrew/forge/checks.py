"""Making one check of several that share a name."""

from collections.abc import Iterable

from nightcrew.forge.protocol import Check, CheckState

_BEST_FIRST: list[CheckState] = ["passed", "cancelled", "pending", "failed"]


def worst_of_each_name(checks: Iterable[Check]) -> list[Check]:
    """Two workflows may each have a job called `test`, and neither may hide the other's failure."""
    ranked = sorted(checks, key=lambda check: (check.name, _BEST_FIRST.index(check.state)))
    return list({check.name: check for check in ranked}.values())
