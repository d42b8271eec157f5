"""The part of the fold that follows the coder's questions, and their answers."""

from nightcrew.core.state import events as e
from nightcrew.core.state.evidence import Question
from nightcrew.core.state.task import Task


def apply(task: Task, event: e.TaskEvent) -> tuple[Question, ...]:
    questions = list(task.questions)
    match event:
        case e.QuestionAsked():
            return (*questions, event.question)
        case e.QuestionAnswered():
            old = questions[event.number]
            questions[event.number] = old.but(answer=event.text, granted=event.granted)
            return tuple(questions)
        case e.Steered():  # A message ends the wait for an answer, which it may well hold.
            return tuple(
                q.but(answer="") if is_awaited(q) and not q.hosts else q for q in questions
            )
        case _:
            return task.questions


def is_awaited(question: Question) -> bool:
    return question.answer is None and not question.guess


def overturns_guess(task: Task, event: e.QuestionAnswered) -> bool:
    guess = task.questions[event.number].guess
    return bool(guess and event.text) and _words(guess) != _words(event.text)


def _words(text: str) -> list[str]:
    return text.strip().removesuffix(".").split()
