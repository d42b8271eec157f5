"""`provider`: a person must fix something, such as a bad key, spent credit or a forge's token."""

from nightcrew.core.approvals.commands import Reject
from nightcrew.core.approvals.kinds.protocol import Answer, Kind
from nightcrew.core.approvals.requests import block, declined, new_request
from nightcrew.core.planning.following import FOLLOWING, OPENING, polling_request
from nightcrew.core.state.events import Event, FollowingEnded, RequestOpened
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task


class Provider(Kind):
    withdrawn_on_resume = True

    def answers(self, request: RequestOpened) -> dict[Answer, str]:
        if request.subject == FOLLOWING:
            return {
                "resume": "poll again now, once you have fixed the cause",
                "reload": "go on with other settings",
                "reject": "stop following the run's pull requests; they stay open",
            }
        return {
            "resume": "go on, once you have fixed the cause",
            "reload": "go on with other settings, such as another model",
            "reject": "save the work on a partial branch, and shelve the task",
        }

    def on_reject(self, run: Run, request: RequestOpened, reject: Reject) -> list[Event]:
        reason = f"{reject.by} stopped following it: {reject.reason}"
        followed = run.open_pulls if request.subject == FOLLOWING else []
        ended = (FollowingEnded(task=task.id, reason=reason) for task in followed)
        return [*ended, *declined(run, request, reject)]


def ask_about_provider(run: Run, task: Task, error: str) -> list[Event]:
    """All that fails for one cause shares a request, and the forge's is not the model's."""
    subject = "provider"
    if run.settings.follow and task.phase == "delivering":
        subject = FOLLOWING if polling_request(run) else OPENING
    return block(run, task, new_request(run, "provider", None, subject, error))
