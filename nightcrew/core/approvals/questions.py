"""Keeping one request open for each question of the coder's that has no answer yet."""

from nightcrew.core.approvals.requests import new_request, withdrawn
from nightcrew.core.fold.questions import is_awaited
from nightcrew.core.state.events import Event, QuestionAnswered, RequestOpened, TaskBlocked
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import listed, one_line


def pending_for_questions(run: Run, task: Task) -> list[Event]:
    if not task.questions:
        return []
    asking = {request.subject: request for request in run.open_requests}
    for number, question in enumerate(task.questions):
        request = asking.get(_subject(task, number))
        if question.answer is not None or task.status == "skipped":
            why = (
                "the task was skipped"
                if question.answer is None
                else "it no longer needs an answer"
            )
            if request:
                return withdrawn([request], "its guess was approved" if question.answer else why)
        elif request is None and task.at_rest:
            return [_request(run, task, number)]
    for number, question in enumerate(task.questions):
        if is_awaited(question) and task.active and task.at_rest:
            return [TaskBlocked(task=task.id, request=asking[_subject(task, number)].id)]
    return []


def answer_to(request: RequestOpened, text: str, *, granted: bool = False) -> QuestionAnswered:
    number = int(request.subject.rpartition(":")[2])
    return QuestionAnswered(task=str(request.task), number=number, text=text, granted=granted)


def settle_guesses(run: Run, task: str | None, *, accepted: bool) -> list[Event]:
    """Approving a change, or rejecting it for good, also answers the guesses on its card."""
    asked = ((r, r.question.guess) for r in run.open_requests if r.task == task and r.question)
    return [answer_to(request, guess * accepted) for request, guess in asked if guess]


def _subject(task: Task, number: int) -> str:
    return f"question:{task.id}:{number}"


def _request(run: Run, task: Task, number: int) -> RequestOpened:
    question, subject = task.questions[number], _subject(task, number)
    if question.hosts:
        summary = f"Let {task.id} reach {listed(question.hosts)}: {one_line(question.text, 300)}"
    else:
        summary = one_line(question.text, 500)
    about = new_request(run, "host" if question.hosts else "question", task.id, subject, summary)
    return about.but(question=question)
