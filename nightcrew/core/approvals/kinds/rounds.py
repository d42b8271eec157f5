"""`rounds`: a pull request needs another revision, and has had all that `follow.rounds` allows."""

from nightcrew.core.approvals.commands import Reject
from nightcrew.core.approvals.kinds.protocol import Answer, Explanation, Kind
from nightcrew.core.state.events import Event, FollowingEnded, RequestOpened, RoundsGranted
from nightcrew.core.state.run import Run
from nightcrew.core.text import count


class Rounds(Kind):
    def answers(self, request: RequestOpened) -> dict[Answer, str]:
        return {
            "approve": "allow as many rounds again",
            "reject": "stop following it; the pull request stays open",
        }

    def explain(self, run: Run, request: RequestOpened) -> Explanation:
        text = (
            f"The pull request may be revised in {count(_more(run), 'more round')}, within the "
            "budget. Each revision is tested, reviewed and pushed as the earlier ones were."
        )
        return Explanation("What approving does", (text,))

    def on_approve(self, run: Run, request: RequestOpened) -> list[Event]:
        return [RoundsGranted(task=str(request.task), rounds=_more(run))]

    def on_reject(self, run: Run, request: RequestOpened, reject: Reject) -> list[Event]:
        reason = f"{reject.by} allowed no more rounds: {reject.reason}"
        return [FollowingEnded(task=str(request.task), reason=reason)]


def _more(run: Run) -> int:
    return run.settings.follow.rounds if run.settings.follow else 0
