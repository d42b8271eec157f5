"""A task, and the replies with which each agent works through it."""

from typing import Literal

from benchmarks.tokens.actions import Action, ToolCall
from nightcrew.core.values import Value

Agent = Literal["coder", "reviewer", "mini-swe-agent"]
_FINISH = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"


class Reply(Value):
    say: str
    do: list[Action]


class Task(Value):
    id: str
    brief: str
    replies: list[Reply]
    done: str
    """What both sides say as they finish."""
    summary: str
    """The commit message, which only nightcrew asks for."""
    look: Reply | None = None
    """What the reviewer does before its verdict."""
    verdict: str

    def script(self, agent: Agent) -> list[tuple[str, list[ToolCall]]]:
        """The text and the calls of each reply."""
        match agent:
            case "coder":
                work = [(reply.say, [a.tool() for a in reply.do]) for reply in self.replies]
                return [*work, (self.done, [("submit", {"summary": self.summary})])]
            case "reviewer":
                work = [(self.look.say, [a.tool() for a in self.look.do])] if self.look else []
                return [*work, (self.verdict, [("verdict", {"accept": True, "findings": []})])]
            case "mini-swe-agent":
                work = [(reply.say, [_bash(a.shell()) for a in reply.do]) for reply in self.replies]
                return [*work, (self.done, [_bash(_FINISH)])]


def _bash(command: str) -> ToolCall:
    return "bash", {"command": command}
