"""The model's side of one harness's work on one repository: it replies by script, and counts."""

import re
from collections import Counter
from dataclasses import dataclass

from benchmarks.model import Json, Stalled
from benchmarks.tokens.actions import Read
from benchmarks.tokens.prompt import BYTES_PER_TOKEN, Part, blocks_of, compact
from benchmarks.tokens.prompt_cache import MODEL, Input, PromptCache
from benchmarks.tokens.repository import Repository
from benchmarks.tokens.tasks import Agent, Task
from nightcrew.core.values import digest


@dataclass(frozen=True)
class Call:
    agent: Agent
    task: str
    turn: int
    request: Json
    parts: Counter[Part]
    """The bytes of each part of the prompt."""
    sent: int
    replied: int
    input: Input

    @property
    def usd(self) -> float:
        return self.input.usd(output=self.replied // BYTES_PER_TOKEN)


class ScriptedModel:
    def __init__(self, repository: Repository, agents: tuple[Agent, ...]) -> None:
        self.calls: list[Call] = []
        self._repository, self._cache = repository, PromptCache()
        self._awaited = {
            (agent, task.id, turn)
            for agent in agents
            for task in repository.tasks
            for turn in range(len(task.script(agent)))
        }

    @property
    def finished(self) -> bool:
        return not self._awaited

    def answer(self, request: Json) -> Json:
        agent, task = _agent(request), self._task(request)
        turn = sum(message["role"] == "assistant" for message in request["messages"])
        if (agent, task.id, turn) not in self._awaited:
            last = compact(request["messages"][-1]).decode()[:1000]
            raise Stalled(f"call {turn + 1} of {agent} in `{task.id}` is not scripted: {last}")
        if turn and agent != "reviewer":
            self._check_reads(task, turn - 1, request)
        content = _content(task, agent, turn)
        parts: Counter[Part] = Counter()
        for block in blocks_of(request):
            parts[block.part] += len(block.content)
        sent, replied, input = len(compact(request)), _written(content), self._cache.take(request)
        self.calls.append(Call(agent, task.id, turn, request, parts, sent, replied, input))
        self._awaited.remove((agent, task.id, turn))
        return _message(self.calls[-1], content)

    def _task(self, request: Json) -> Task:
        whole = compact(request)
        found = [task for task in self._repository.tasks if compact(task.brief)[1:-1] in whole]
        if len(found) != 1:
            raise Stalled(f"a request holds {len(found)} briefs, so its task is not known")
        return found[0]

    def _check_reads(self, task: Task, turn: int, request: Json) -> None:
        """A refused or clipped read would pass for a saving. Scripts read a file before editing."""
        results = b"".join(b.content for b in blocks_of(request) if b.part == "results").decode()
        for action in task.replies[turn].do:
            if isinstance(action, Read):
                first, last = action.lines or (1, None)
                lines = self._repository.files[action.read].splitlines()[first - 1 : last]
                if any(word not in results for word in re.findall(r"\w+", " ".join(lines))):
                    raise Stalled(f"`{task.id}` was not shown {action.read}: {results[-1000:]}")


def _agent(request: Json) -> Agent:
    tools = {tool["name"] for tool in request.get("tools", [])}
    return "reviewer" if "verdict" in tools else "coder" if "submit" in tools else "mini-swe-agent"


def _content(task: Task, agent: Agent, turn: int) -> list[Json]:
    text, calls = task.script(agent)[turn]
    content: list[Json] = [{"type": "text", "text": text}]
    for n, (name, arguments) in enumerate(calls):
        id = f"toolu_{digest(task.id, agent, turn, n, length=24)}"
        content.append({"type": "tool_use", "id": id, "name": name, "input": arguments})
    return content


def _written(content: list[Json]) -> int:
    """The bytes that the model itself writes, which leaves out the ids of its calls."""
    return sum(len(compact(each.get("text") or {each["name"]: each["input"]})) for each in content)


def _message(call: Call, content: list[Json]) -> Json:
    usage = {
        "input_tokens": call.input.plain,
        "cache_read_input_tokens": call.input.read,
        "cache_creation_input_tokens": call.input.written_5m + call.input.written_1h,
        "cache_creation": {
            "ephemeral_5m_input_tokens": call.input.written_5m,
            "ephemeral_1h_input_tokens": call.input.written_1h,
        },
        "output_tokens": call.replied // BYTES_PER_TOKEN,
    }
    return {
        "id": f"msg_{digest(call.agent, call.task, call.turn, length=24)}",
        "type": "message",
        "role": "assistant",
        "model": MODEL,
        "content": content,
        "stop_reason": "tool_use",
        "stop_sequence": None,
        "usage": usage,
    }
