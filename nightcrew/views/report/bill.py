"""What a run cost, item by item."""

from nightcrew.core.durations import format_duration
from nightcrew.core.limits.spend import Spend, format_cost
from nightcrew.core.state.run import Run
from nightcrew.views.document import Table
from nightcrew.views.status import SpendView, view_spend


def cost(spent: SpendView) -> str:
    return format_cost(spent.usd, spent.equivalent_usd)


def invoice(run: Run) -> Table:
    def row(name: str, spend: Spend) -> list[str]:
        view = view_spend(run, spend)
        counts = (
            view.turns,
            view.tool_calls,
            view.input_tokens,
            view.cached_tokens,
            view.output_tokens,
        )
        return [name, *(f"{n:,}" for n in counts), format_duration(view.seconds), cost(view)]

    return Table(
        ["", "Turns", "Tools", "Input", "Cached", "Output", "Time", "Cost"],
        [
            *(row(task.id, task.spent) for task in run.tasks.values() if task.attempts.count),
            *(row(f"All by the {role}", spend) for role, spend in run.by_role.items()),
            row("Total", run.spent),
        ],
    )
