"""`provider`: a person must fix something, such as a bad key, spent credit or a forge's token."""

from nightcrew.core.approvals.commands import Reject
from nightcrew.core.approvals.kinds.protocol import Answer, Kind
from nightcrew.core.approvals.requests import block, declined, new_request
from nightcrew.core.state.events import Event, RequestOpened
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task


class Provider(Kind):
    withdrawn_on_resume = True

    def answers(self, request: RequestOpened) -> dict[Answer, str]:
        return {
            "resume": "go on, once you have fixed the cause",
            "reload": "go on with other settings, such as another model",
            "reject": "save the work on a partial branch, and shelve the task",
        }

    def on_reject(self, run: Run, request: RequestOpened, reject: Reject) -> list[Event]:
        return declined(run, request, reject)


def ask_about_provider(run: Run, task: Task, error: str) -> list[Event]:
    return block(run, task, new_request(run, "provider", None, "provider", error))
