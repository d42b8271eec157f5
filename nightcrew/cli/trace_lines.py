"""The output of `nightcrew trace`. The figures are on the left, so the tree can be any width."""

from collections.abc import Iterator

from nightcrew.cli.terminal import Line
from nightcrew.core.durations import format_duration, format_latency
from nightcrew.core.limits.spend import format_usd
from nightcrew.core.state.run import Run
from nightcrew.core.text import count, one_line
from nightcrew.views.links import run_argument
from nightcrew.views.status import SpendView
from nightcrew.views.trace.nodes import Node

_FIGURES = "{:>8} {:>7} {:>11} {:>9}  {}"
_STYLES = {"run": "bold", "task": "bold", "note": "cyan", "request": "yellow"}


def trace_lines(run: Run, tree: Node) -> Iterator[Line]:
    yield Line(_FIGURES.format("Start", "Time", "Tokens", "Cost", "").rstrip(), "dim")
    yield from _branch(tree, "", "")
    shown = [node for node in tree.walk() if node.kind == "turn" and node.checkpoint]
    for task in (node for node in tree.children if node.kind == "task"):
        turns = [node.turn for node in task.children if node.kind == "turn"]
        own = (task.turns or 0) - (run.fork.turn if run.fork and run.fork.task == task.name else 0)
        if len(turns) < own:
            some = f"turns {turns[0]} to {turns[-1]}" if turns else "none"
            yield Line(
                f"Of {task.name}'s {count(task.turns or 0, 'turn')}, this shows {some}. "
                "For others: --turns 1-100, or --turns all"
            )
    if run.total.equivalent_usd:
        yield Line("A cost in brackets is a subscription's API equivalent, and not money spent.")
    if run.pruned:
        yield Line("The run was pruned: these figures remain, but what the model saw is gone.")
    elif shown:
        turn = max(reversed(shown), key=lambda node: (node.added or 0) * node.jump)
        why = "what made the largest jump" if turn.jump else "what the model saw"
        yield Line(f"See {why}: nightcrew context {run_argument(run)} {turn.checkpoint}", "dim")


def _cost(spent: SpendView) -> str:
    if not spent.tokens:
        return ""
    if spent.equivalent_usd and spent.usd == 0:
        return f"({format_usd(spent.equivalent_usd)})"
    return "unknown" if spent.usd is None else format_usd(spent.usd)


def _branch(node: Node, prefix: str, indent: str) -> Iterator[Line]:
    spent = node.spent
    row = _FIGURES.format(
        node.started.astimezone().strftime("%H:%M:%S"),
        _time(node),
        f"{spent.tokens:,}" if spent.tokens else "",
        _cost(spent),
        prefix + _label(node),
    )
    alarm = "red" if node.status in ("failed", "shelved") else "bold yellow" * node.jump
    yield Line(row, alarm or _STYLES.get(node.kind, ""), cropped=True)
    for number, child in enumerate(node.children, 1):
        fork, stem = ("└─ ", "   ") if number == len(node.children) else ("├─ ", "│  ")
        yield from _branch(child, indent + fork, indent + stem)


def _time(node: Node) -> str:
    """A run and a task show working time. The rest show how long they lasted, including waits."""
    if node.kind in ("run", "task"):
        return format_duration(node.spent.seconds)
    if node.ended is None or node.kind == "note":
        return ""
    return format_latency((node.ended - node.started).total_seconds())


def _label(node: Node) -> str:
    match node.kind:
        case "run":
            day = node.started.astimezone().date()
            name = f"run {one_line(node.name, 200)} of {day}: {node.status}"
        case "task":
            name = f"{node.name}: {node.status}"
        case "turn":
            jump = f"  ▲ JUMP +{node.added:,} tokens" if node.jump else ""
            return f"{node.name} {node.role}{jump}"
        case "step" if node.model:
            name = f"{node.name} {one_line(node.model)}"
        case _:
            name = node.name
    if node.status == "running" and node.kind != "run":
        name += ": waiting" if node.kind == "request" else ": running"
    elif node.status == "failed" or node.does == "test":
        name += f": {node.outcome}".replace("_", " ")
    return f"{name} ({node.detail})" if node.detail else name
