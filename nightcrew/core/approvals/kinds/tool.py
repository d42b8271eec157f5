"""`tool`: an agent wants to call an MCP tool that may change something (see `core.tools.mcp`)."""

from nightcrew.core.approvals.commands import Reject
from nightcrew.core.approvals.kinds.protocol import Answer, Explanation, Kind
from nightcrew.core.approvals.requests import shelved
from nightcrew.core.state.events import Event, RequestOpened
from nightcrew.core.state.run import Run


class ToolCall(Kind):
    def answers(self, request: RequestOpened) -> dict[Answer, str]:
        return {
            "inbox": "read the arguments",
            "approve": "make the call, once",
            "reject": "the agent gets your reason and goes on without it",
            "final": "shelve the task; the work is kept",
        }

    def explain(self, run: Run, request: RequestOpened) -> Explanation:
        return Explanation("What approving calls")

    def on_reject(self, run: Run, request: RequestOpened, reject: Reject) -> list[Event]:
        return shelved(request, reject) if reject.final else []
