"""The file behind `scripted:FILE`: fixed replies that stand in for a model."""

from typing import Annotated

from pydantic import ConfigDict, Field

from nightcrew.core.durations import Duration
from nightcrew.core.settings import Count, TaskId
from nightcrew.core.values import Role, Value


class ScriptedCall(Value):
    """Every key but `tool` is an argument."""

    model_config = ConfigDict(extra="allow")
    tool: Annotated[str, Field(min_length=1)]


class ScriptedReply(Value):
    task: TaskId | None = None
    text: str = ""
    calls: tuple[ScriptedCall, ...] = ()
    repeat: Count = 1
    delay: Duration | None = None


class Script(Value):
    coder: tuple[ScriptedReply, ...] = ()
    reviewer: tuple[ScriptedReply, ...] = ()
    tester: tuple[ScriptedReply, ...] = ()
    subagent: tuple[ScriptedReply, ...] = ()

    def reply(self, role: Role, task: str, given: int) -> ScriptedReply | None:
        """The role's next reply on `task`, after it has given this many."""
        replies: tuple[ScriptedReply, ...] = getattr(self, role)
        own = [reply for reply in replies if reply.task == task]
        for reply in own or [reply for reply in replies if reply.task is None]:
            given -= reply.repeat
            if given < 0:
                return reply
        return None
