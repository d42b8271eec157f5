"""What cards, the inbox, the report and the page say about conflicts."""

from nightcrew.core.state.run import Run
from nightcrew.core.text import listed
from nightcrew.views.conflicts.order import Conflicts, Rival
from nightcrew.views.links import run_argument

_NAMED = 20


def conflict_summary(run: Run, conflicts: Conflicts) -> list[str]:
    """Each conflict once, and then the order."""
    order = {id: n for n, id in enumerate([*conflicts.first, *conflicts.later])}
    pairs = [
        f"{task} {_with(rival)}"
        for task, rivals in conflicts.rivals.items()
        for rival in rivals
        if rival.merged or order[rival.task] < order[task]
    ]
    more = [f"There are {len(pairs) - _NAMED:,} more conflicts."] * (len(pairs) > _NAMED)
    lines = [*pairs[:_NAMED], *more, _order_advice(run, conflicts)] if pairs else []
    if unchecked := list(conflicts.unchecked):
        lines.append(
            f"These share files with another change, and could not be checked for conflicts: "
            f"{listed(unchecked, _NAMED)}."
        )
    return lines


def task_advice(run: Run, conflicts: Conflicts, task: str) -> list[str]:
    """For one task: each conflict, and then the order."""
    lines = [f"It {_with(rival)}" for rival in conflicts.rivals.get(task, [])[:_NAMED]]
    if lines or task in conflicts.later:
        lines.append(_order_advice(run, conflicts))
    if others := conflicts.unchecked.get(task):
        lines.append(
            f"It changes the same files as {listed(others)}. Whether they conflict could not be "
            "checked."
        )
    return lines


def _with(rival: Rival) -> str:
    merged = ", which is merged," * rival.merged
    return f"conflicts with {rival.task}{merged} in {listed(rival.files)}."


def _order_advice(run: Run, conflicts: Conflicts) -> str:
    verb = "approve" if run.settings.deliver == "merge" else "merge"
    first, later = listed(conflicts.first, _NAMED), listed(conflicts.later, _NAMED)
    order = f"For the least rework, {verb} {first} first, then {later}. " if first else ""
    return order + _fate(run, [id for id in conflicts.later if id in conflicts.rivals])


def _fate(run: Run, tasks: list[str]) -> str:
    who = tasks[0] if len(tasks) == 1 else f"each of {listed(tasks, _NAMED)}"
    match run.settings.deliver:
        case "merge":
            return (
                f"Approving {who} sends it back to the coder to resolve the conflict. It "
                "is tested and reviewed again, and you get a new request."
            )
        case "pull-request":
            steer = f"nightcrew steer {run_argument(run)} {who if len(tasks) == 1 else 'TASK'}"
            return (
                f"The pull request of {who} cannot be merged until its conflict is resolved. Once "
                f'the other is in {run.pins.base}, the coder can do that: {steer} "Rebase it"'
            )
        case "branch":
            return f"When you merge {who}, git stops at the conflict for you to resolve."
