"""A trace as OpenTelemetry spans, under the GenAI conventions.

Ids come from the journal, so a second export names the same spans. Only `chat` spans carry usage,
so a backend that adds up spans gets the bill.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from urllib.parse import urlsplit

from nightcrew.core.models.providers import maker_of
from nightcrew.core.state.run import Run
from nightcrew.core.values import digest
from nightcrew.views.trace.nodes import Node

Attribute = str | bool | int | float | tuple[str, ...]
Attributes = dict[str, Attribute]
_Described = tuple[str, dict[str, Attribute | None]]
_FINISH_REASONS = {"complete": "stop", "cut_off": "length", "refused": "content_filter"}


@dataclass(frozen=True)
class Span:
    trace_id: str
    id: str
    parent: str | None
    name: str
    client: bool
    """It is a call to a provider."""
    start: int
    end: int
    """In nanoseconds. What is still going on ends with the run's latest event."""
    attributes: Attributes
    error: str | None
    events: list[tuple[int, str, Attributes]]


def spans(run: Run, tree: Node) -> Iterator[Span]:
    trace_id = digest(run.id, run.started, length=32)

    def below(node: Node, parent: str | None, task: str | None) -> Iterator[Span]:
        task = node.name if node.kind == "task" else task
        name, own = _describe(run, node, task)
        failed = node.status in ("failed", "shelved")
        attributes = own | {
            "nightcrew.run": run.id,
            "nightcrew.task": task,
            "nightcrew.turn": node.turn,
            "nightcrew.checkpoint": node.checkpoint,
            "nightcrew.role": node.role,
            "nightcrew.status": node.status,
            "nightcrew.outcome": node.outcome,
            "error.type": (node.outcome or node.status) if failed else None,
        }
        start = _nanoseconds(node.started)
        span = Span(
            trace_id=trace_id,
            id=digest(trace_id, node.kind, node.seq, task, length=16),
            parent=parent,
            name=name,
            client=own.get("gen_ai.operation.name") == "chat",
            start=start,
            end=max(start, _nanoseconds(node.ended or run.updated)),
            attributes={key: value for key, value in attributes.items() if value is not None},
            error=node.detail if failed else None,
            events=[
                (_nanoseconds(note.started), note.name, {"nightcrew.detail": note.detail})
                for note in node.children
                if note.kind == "note"
            ],
        )
        yield span
        for child in node.children:
            if child.kind != "note":
                yield from below(child, span.id, task)

    return below(tree, None, None)


def _nanoseconds(moment: datetime | float) -> int:
    return round((moment.timestamp() if isinstance(moment, datetime) else moment) * 1e6) * 1_000


def _describe(run: Run, node: Node, task: str | None) -> _Described:
    """A step that took several attempts is only their parent. Each attempt is the operation."""
    match node.kind:
        case "run":
            return _operation("invoke_workflow", "gen_ai.workflow.name", "nightcrew")
        case "task":
            return _operation("invoke_agent", "gen_ai.agent.name", node.name)
        case "turn":
            return "turn", {"nightcrew.tokens_added": node.added, "nightcrew.jump": node.jump}
        case "step" | "attempt" if node.model and not node.children:
            return _chat(run, node, task)
        case "step" | "attempt" if node.tool and not node.children:
            name, attributes = _operation("execute_tool", "gen_ai.tool.name", node.tool)
            return name, attributes | {"gen_ai.tool.type": "function", "nightcrew.call": node.name}
        case "step" | "attempt":
            return node.does or node.name, {}
        case "effect":
            return f"effect {node.name}", {}
        case "request" | "note":
            return node.kind, {"nightcrew.request": node.name, "nightcrew.detail": node.detail}


def _operation(operation: str, key: str, name: str) -> _Described:
    return f"{operation} {name}", {"gen_ai.operation.name": operation, key: name}


def _chat(run: Run, node: Node, task: str | None) -> _Described:
    provider, _, model = str(node.model).partition(":")
    name, attributes = _operation("chat", "gen_ai.request.model", model)
    endpoints = {pinned.endpoint for pinned in run.pins.all_models if pinned.name == node.model}
    server = urlsplit(endpoints.pop() if len(endpoints) == 1 else "")
    reason = _FINISH_REASONS.get(node.outcome or "")
    return name, attributes | {
        "gen_ai.provider.name": maker_of(provider),
        "gen_ai.conversation.id": f"{run.id}/{task}/{node.conversation}",
        "gen_ai.response.finish_reasons": (reason,) if reason else None,
        "gen_ai.usage.input_tokens": node.spent.input_tokens,
        "gen_ai.usage.output_tokens": node.spent.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": node.spent.cached_tokens,
        "gen_ai.usage.cache_creation.input_tokens": node.cache_write_tokens,
        "server.address": server.hostname,
        "server.port": server.port or {"http": 80, "https": 443}.get(server.scheme),
        "nightcrew.cost_usd": node.spent.usd,
        "nightcrew.compaction": node.does == "compact",
    }
