"""`question` and `host`: the coder asks for a decision, or for a way to a package registry."""

from nightcrew.core.approvals.commands import Reject
from nightcrew.core.approvals.kinds.protocol import Answer, Explanation, Kind
from nightcrew.core.approvals.questions import answer_to
from nightcrew.core.approvals.requests import shelved
from nightcrew.core.errors import BadInput
from nightcrew.core.limits.registries import is_registry
from nightcrew.core.state.events import Event, RequestOpened
from nightcrew.core.state.run import Run


class Question(Kind):
    def answers(self, request: RequestOpened) -> dict[Answer, str]:
        if request.question and request.question.guess:
            return {
                "approve": "its guess was right, and nothing is redone",
                "answer": "any other answer sends the task back to the coder",
            }
        return {"answer": "the coder goes on with your answer"}

    def explain(self, run: Run, request: RequestOpened) -> Explanation:
        question = request.question
        assert question
        whole = [question.text] * (question.text != request.summary)
        options = ["Its options:", *(f"- {option}" for option in question.options)]
        guess = f"It has gone on with this guess: {question.guess}"
        state = guess if question.guess else "It has no guess, so it waits for you."
        return Explanation(
            "The question", (*whole, *["\n".join(options)] * bool(question.options), state)
        )

    def on_approve(self, run: Run, request: RequestOpened) -> list[Event]:
        if not (request.question and request.question.guess):
            raise BadInput(f"Request {request.id} has no guess to approve. Use `answer`.")
        return [answer_to(request, request.question.guess)]

    def on_reject(self, run: Run, request: RequestOpened, reject: Reject) -> list[Event]:
        if reject.final and request.question and request.question.guess:
            return [answer_to(request, "")]  # It is closed, and the task stays as it is.
        return [answer_to(request, reject.reason), *shelved(request, reject) * reject.final]


class Host(Kind):
    def answers(self, request: RequestOpened) -> dict[Answer, str]:
        return {
            "approve": "open it, for this task alone",
            "reject": "the coder gets your reason and goes on without it",
            "final": "shelve the task; the work is kept",
        }

    def explain(self, run: Run, request: RequestOpened) -> Explanation:
        question = request.question
        assert question
        unknown = [host for host in question.hosts if not is_registry(host)]
        return Explanation(
            "What approving does",
            (
                f"The commands and tests of {request.task} can then reach "
                f"{', '.join(question.hosts)}, and no other task's can. They can download from "
                "there, and could also upload your code.",
                *(f"{host} is not one of the public package registries." for host in unknown),
                f"The coder's reason: {question.text}",
            ),
        )

    def on_approve(self, run: Run, request: RequestOpened) -> list[Event]:
        return [answer_to(request, "", granted=True)]

    def on_reject(self, run: Run, request: RequestOpened, reject: Reject) -> list[Event]:
        return [answer_to(request, reject.reason), *shelved(request, reject) * reject.final]
