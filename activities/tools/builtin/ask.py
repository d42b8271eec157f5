"""`ask`: put a question to the maintainer, and wait for the answer or go on with a guess."""

from typing import Annotated

from pydantic import Field

from activities.tools.context import ToolContext
from nightcrew.core.errors import BadInput
from nightcrew.core.settings import Text
from nightcrew.core.state.events import QuestionAsked
from nightcrew.core.state.evidence import Question
from nightcrew.core.text import count, encodable
from nightcrew.core.values import Value


class Arguments(Value):
    question: Annotated[Text, Field(max_length=4_000)]
    options: Annotated[
        tuple[Annotated[Text, Field(max_length=500)], ...], Field(max_length=10)
    ] = ()
    guess: Annotated[str, Field(max_length=2_000)] = ""


def run(ctx: ToolContext, args: Arguments) -> str:
    text, guess, *options = (
        encodable(ctx.step.redact(words)).strip()
        for words in (args.question, args.guess, *args.options)
    )
    put(ctx, Question(text=text, options=tuple(options), guess=guess))
    if guess:
        return "Asked. Go on with your guess. If the answer differs, you will be told."
    return "Asked. The answer comes before your next turn."


def put(ctx: ToolContext, question: Question) -> None:
    """Questions and requests for hosts each have the limit to themselves."""
    alike = [q for q in ctx.task.questions if bool(q.hosts) == bool(question.hosts)]
    if len(alike) >= (most := ctx.run.settings.limits.questions):
        raise BadInput(
            f"Not asked: a task may ask {count(most, 'time')}. Choose what the maintainer most "
            "likely wants and say so when you submit, or call `give_up`."
        )
    if not question.guess and ctx.task.phase != "coding":
        raise BadInput("Not asked: you have handed in your work already.")
    ctx.events.append(QuestionAsked(task=ctx.task.id, question=question))
