"""`merge`, `pull-request`, `paths` and `tests`: a change waits at the gate (see `gate.py`)."""

from abc import abstractmethod

from nightcrew.core.approvals.commands import Reject
from nightcrew.core.approvals.kinds.protocol import Answer, Explanation, Kind
from nightcrew.core.approvals.questions import settle_guesses
from nightcrew.core.approvals.requests import shelved
from nightcrew.core.names import branch_name
from nightcrew.core.state.events import Event, RequestOpened, Steered
from nightcrew.core.state.run import Run


class _Change(Kind):
    def answers(self, request: RequestOpened) -> dict[Answer, str]:
        return {
            "inbox": "read the diff and the evidence",
            "approve": "go ahead",
            "reject": "the coder gets your reason and tries again",
            "final": "shelve it; the work is kept",
        }

    def explain(self, run: Run, request: RequestOpened) -> Explanation:
        assert request.round
        text = self._consequence(run, request, request.round.change.size)
        also = [f"You also accept what it does to the existing {request.round.guards}."]
        shared = request.round.declared and request.about != "tests"
        return Explanation("What approving does", (text, *also) if shared else (text,))

    def on_approve(self, run: Run, request: RequestOpened) -> list[Event]:
        return [] if request.about == "tests" else settle_guesses(run, request.task, accepted=True)

    def on_reject(self, run: Run, request: RequestOpened, reject: Reject) -> list[Event]:
        if reject.final:
            return [*settle_guesses(run, request.task, accepted=False), *shelved(request, reject)]
        return [Steered(task=str(request.task), message=reject.reason, rejection=True)]

    @abstractmethod
    def _consequence(self, run: Run, request: RequestOpened, size: str) -> str: ...


class Merge(_Change):
    def _consequence(self, run: Run, request: RequestOpened, size: str) -> str:
        base = run.pins.base
        return (
            f"One commit ({size}) goes onto {base} in {run.settings.repo}, by fast-forward. If "
            f"{base} has moved on from {str(request.commit)[:10]}, the change is first rebased and "
            "tested again, in one batch with any other approved changes. If its diff stays the "
            "same, your approval stands and no model is called. If the diff changes, you get a "
            "new request."
        )


class PullRequest(_Change):
    def _consequence(self, run: Run, request: RequestOpened, size: str) -> str:
        task = run.tasks[str(request.task)]
        pull, branch = task.delivery.pull_request, branch_name(run.id, task.id)
        shown = None if run.requests[request.id].closed else task.following.published
        same = shown and request.round and shown.change.git_id == request.round.change.git_id
        if pull and request.feedback and same:
            return (
                f"The diff of {pull.url} stays as it is. Any replies are posted, and a commit is "
                "pushed only if the base has moved."
            )
        where = f"its pull request {pull.url}" if pull else "a new draft pull request"
        return (
            f"The change ({size}) is pushed to {branch} on {run.settings.forge.label}, where CI "
            f"may run it. It appears in {where}, and is not merged."
        )


class GatedPaths(_Change):
    def _consequence(self, run: Run, request: RequestOpened, size: str) -> str:
        branch, repo = branch_name(run.id, str(request.task)), run.settings.repo
        return f"The change ({size}) is written to {branch} in {repo}. It is not merged."


class AlteredTests(_Change):
    def _consequence(self, run: Run, request: RequestOpened, size: str) -> str:
        assert request.round
        return (
            f"You accept what this change ({size}) does to the existing {request.round.guards}. "
            "That is all: if a merge or a pull request needs approval, you get a separate request "
            "for it."
        )
