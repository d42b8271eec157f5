"""The calls as Markdown: the totals for the page, and a breakdown for whoever cuts prompts."""

from statistics import mean
from typing import get_args

from benchmarks.bench import table
from benchmarks.tokens.prompt import BYTES_PER_TOKEN, Part
from benchmarks.tokens.scripted import Call
from benchmarks.tokens.tasks import Agent

_NAMES: dict[Agent, str] = {
    "coder": "nightcrew's coder",
    "reviewer": "nightcrew's reviewer",
    "mini-swe-agent": "mini-swe-agent",
}


def of(agent: Agent, calls: list[Call]) -> list[Call]:
    return [call for call in calls if call.agent == agent]


def sent(calls: list[Call]) -> int:
    return sum(call.sent for call in calls)


def cents(calls: list[Call]) -> float:
    return 100 * sum(call.usd for call in calls)


def totals(calls: list[Call]) -> str:
    def cells(own: list[Call]) -> list[str]:
        replied = sum(call.replied for call in own)
        return [str(len(own)), f"{sent(own):,}", f"{replied:,}", f"{cents(own):.2f}"]

    rows = [[name, *cells(of(agent, calls))] for agent, name in _NAMES.items()]
    return table(["", "Calls", "Bytes sent", "Bytes of replies", "US cents"], rows)


def breakdown(calls: list[Call]) -> str:
    return "\n\n".join([_by_task(calls), _by_part(calls), _by_price(calls)])


def _by_task(calls: list[Call]) -> str:
    def cell(task: str, agent: Agent) -> str:
        own = [call for call in of(agent, calls) if call.task == task]
        return f"{len(own)}, {sent(own):,}, {cents(own):.2f}"

    tasks = dict.fromkeys(call.task for call in calls)
    rows = [[task, *(cell(task, agent) for agent in _NAMES)] for task in tasks]
    return table(["Calls, bytes sent, cents", *_NAMES], rows)


def _by_part(calls: list[Call]) -> str:
    def cells(own: list[Call]) -> list[str]:
        sizes = [mean(call.parts[part] for call in own) for part in get_args(Part)]
        return [f"{size:,.0f}" for size in (*sizes, sent(own) / len(own) - sum(sizes))]

    rows = [[agent, *cells(of(agent, calls))] for agent in _NAMES]
    return table(["Bytes of the mean request", *get_args(Part), "the rest"], rows)


def _by_price(calls: list[Call]) -> str:
    def cells(own: list[Call]) -> list[str]:
        inputs = [call.input for call in own]
        counts = [
            sum(each.plain for each in inputs),
            sum(each.written_5m for each in inputs),
            sum(each.written_1h for each in inputs),
            sum(each.read for each in inputs),
            sum(call.input.read for call in own if not call.turn),
            sum(call.replied // BYTES_PER_TOKEN for call in own),
        ]
        return [f"{count:,}" for count in counts]

    heads = ["plain", "written for 5m", "written for 1h", "read", "read by first calls", "output"]
    return table(["Tokens", *heads], [[agent, *cells(of(agent, calls))] for agent in _NAMES])
