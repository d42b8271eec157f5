"""The part of the fold that follows a pull request, its feedback and the replies to that."""

from nightcrew.core.fold.questions import overturns_guess
from nightcrew.core.state import events as e
from nightcrew.core.state.following import Feedback, Following, PullState
from nightcrew.core.state.task import Task


def apply(task: Task, event: e.TaskEvent, t: float) -> Following:
    following = task.following
    match event:
        case e.PullRequestOpened():
            return _published(task, event, t)
        case e.PullSeen():
            is_news = _troubles(event.pull) - _troubles(following.seen)
            news_at = t if is_news else following.news_at
            ended = following.ended if event.pull.state == "open" else f"It was {event.pull.state}."
            return following.but(seen=event.pull, changed_at=t, news_at=news_at, ended=ended)
        case e.FeedbackTaken():
            return _with_feedback(following, event).but(changed_at=t, gave_up="")
        case e.ReplyDrafted():
            thread = following.threads[event.thread - 1]
            return _replacing(following, thread, thread.but(reply=event.text))
        case e.ReplyPosted():
            thread = following.threads[event.thread - 1]
            return _replacing(following, thread, thread.but(replied=True))
        case e.RoundsGranted():
            return following.but(granted=following.granted + event.rounds, changed_at=t)
        case e.FollowingEnded():
            return following.but(ended=event.reason)
        case e.Steered(rejection=False) | e.FindingPassedOn():
            return following.but(by_hand=True)
        case e.QuestionAnswered() if task.ended and overturns_guess(task, event):
            return following.but(by_hand=True)
        case e.TaskRetried():
            return following.but(by_hand=following.by_hand or bool(following.ended), gave_up="")
        case e.GaveUp():
            return following.but(gave_up=event.reason)
        case _:
            return following


def _troubles(pull: PullState | None) -> set[str]:
    if pull is None:
        return set()
    failed = (pull.key(check.name) for check in pull.checks if check.is_own_failure)
    return {*failed, *(remark.id for remark in pull.remarks), *pull.conflicts, *pull.repeats}


def _with_feedback(following: Following, event: e.FeedbackTaken) -> Following:
    """An earlier round's logs are of no more use. Its comments still bind the reviewer."""
    earlier = (item.but(text="") if item.about == "check" else item for item in following.feedback)
    taken, seen = {key for item in event.feedback for key in item.keys}, following.seen
    return following.but(
        feedback=(*earlier, *event.feedback),
        rounds=following.rounds + 1,
        seen=seen and seen.but(remarks=tuple(r for r in seen.remarks if r.id not in taken)),
    )


def _replacing(following: Following, old: Feedback, new: Feedback) -> Following:
    return following.but(
        feedback=tuple(new if item is old else item for item in following.feedback)
    )


def _published(task: Task, event: e.PullRequestOpened, t: float) -> Following:
    old, known, pull = task.following, task.delivery.pull_request, event.pull_request
    round, head = task.checks.rounds[-1], str(pull.commit)
    changed = not old.published or old.published.change.git_id != round.change.git_id
    feedback = (i if i.pushed else i.but(pushed=head, changed=changed) for i in old.feedback)
    if known and known.number != pull.number:
        old = old.but(seen=None, rounds=0, granted=0)
    if (seen := old.seen) and seen.head != head:
        seen = seen.but(head=head, passed=0, checks=(), conflicts=(), repeats=())
    return old.but(
        since=t,
        ended=None if old.by_hand or old.is_closed else old.ended,
        seen=seen and seen.but(state="open", closing=False),
        changed_at=t,
        feedback=tuple(feedback),
        published=round,
        submissions=len(task.checks.rounds),
        by_hand=task.steering.pending,
    )
