"""The part of the fold that follows what people have said to a task."""

from nightcrew.core.fold.questions import overturns_guess
from nightcrew.core.state import events as e
from nightcrew.core.state.task import Steering, Task


def apply(task: Task, event: e.TaskEvent) -> Steering:
    steering = task.steering
    match event:
        case e.Steered():
            return steering.but(
                messages=(*steering.messages, event.message),
                after=(*steering.after, task.agents.coder.reply),
                pending=True,
            )
        case e.QuestionAnswered() if overturns_guess(task, event):
            return steering.but(pending=True)
        case e.FindingPassedOn() if task.agents.coder.number:
            return steering.but(pending=True)
        case e.TaskReopened():
            # The calls of an unfinished turn come first, and one of them may be `submit`.
            mid_turn = task.agents.coder.mid_turn or task.agents.reviewer.mid_turn
            return steering.but(pending=mid_turn, revising=True)
        case e.FeedbackTaken():  # A change of the base alone needs the coder only if it conflicts.
            return steering.but(revising=any(item.about != "base" for item in event.feedback))
        case e.PullMerged():
            return steering.but(pending=False, revising=False)
        case e.Submitted() | e.Concluded():
            return steering.but(revising=False)
        case e.TaskSkipped():
            return steering.but(pending=False)
        case _:
            return steering
