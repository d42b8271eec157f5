"""The part of the fold that follows a task's approval, branch, pull request and merge."""

from nightcrew.core.fold.checks import follows_other_work
from nightcrew.core.state import events as e
from nightcrew.core.state.task import Approval, Delivery, Task

_RELEASES_KEPT = 50


def apply(task: Task, event: e.TaskEvent) -> Delivery:
    return _with_batch(_apply(task, event), event)


def fails_batch(event: e.TaskEvent) -> bool:
    if isinstance(event, e.BatchTested):
        return bool(event.failure)
    return isinstance(event, e.Unbatched) and event.refused


def _with_batch(delivery: Delivery, event: e.TaskEvent) -> Delivery:
    match event:
        case e.Batched():
            return delivery.but(batch=event.batch)
        case e.BatchTested() if not event.failure:
            return delivery.but(batch_tests=event.results)
        case e.BatchSent():
            return delivery.but(sent_in=event.place)
        case e.BatchTested() | e.TaskShelved():  # A retry must still ask whether it landed.
            return delivery.but(batch=None, batch_tests=())
        case e.Merged():
            return _unbatched(delivery).but(merged_in=event.batch)
        case e.Unbatched() | e.Outdated() | e.LeftBehind() | e.TaskReopened() | e.TaskSkipped():
            return _unbatched(delivery)
        case _:
            return delivery


def _unbatched(delivery: Delivery) -> Delivery:
    return delivery.but(batch=None, batch_tests=(), sent_in=None)


def _apply(task: Task, event: e.TaskEvent) -> Delivery:
    delivery, rounds = task.delivery, task.checks.rounds
    match event:
        case e.Submitted() if rounds and event.change.tree != rounds[-1].change.tree:
            # An id that an earlier release made ignores where in a file a hunk lies.
            return delivery.but(approval=None, excused=None, on_branch=None)
        case e.Tested() if event.rewrite:
            return delivery.but(approval=None, excused=None, on_branch=None)
        case e.Delivered():
            on_branch = rounds[-1].change.patch_id
            return _released(task).but(
                branch=event.branch, commit=event.commit, tip=event.commit, on_branch=on_branch
            )
        case e.PullRequestOpened():
            return delivery.but(pull_request=event.pull_request)
        case e.Merged():
            files = tuple(dict.fromkeys(delivery.merged_files + rounds[-1].change.files))
            return _released(task).but(merged=event.commit, commit=event.commit, merged_files=files)
        case e.PullMerged() if pull := delivery.pull_request:
            return delivery.but(merged=event.commit, commit=pull.commit, approval=None)
        case e.ReplyDrafted():  # An approval covers the replies too.
            return delivery.but(approval=None)
        case e.PartialWorkSaved():
            partial = delivery.partial if event.commit == delivery.commit else event.commit
            return delivery.but(branch=event.branch, commit=event.commit, partial=partial)
        case e.Rebased():
            stands = event.change and not follows_other_work(task, event)
            approval = delivery.approval if stands else None
            return delivery.but(tip=event.tip, merged=None, approval=approval)
        case e.LeftBehind():
            return delivery.but(on_branch=None)
        case e.TaskReopened() | e.FeedbackTaken():
            return delivery.but(approval=None, on_branch=None)
        case e.TaskSkipped():  # Dropping a task takes back its approval, so a retry asks again.
            return delivery.but(approval=None)
        case _:
            return delivery


def after_answer(
    delivery: Delivery, asked: e.RequestOpened, answer: e.RequestClosed, seq: int
) -> Delivery:
    if asked.round is None or answer.answer != "approved":
        return delivery
    patch_id = asked.round.change.patch_id
    if asked.round.tampering:  # Every card shows it.
        delivery = delivery.but(excused=patch_id)
    if asked.about == "tests":
        return delivery
    return delivery.but(approval=Approval(patch_id=patch_id, seq=seq))


def _released(task: Task) -> Delivery:
    released = (*task.delivery.released, task.checks.rounds[-1].change.patch_id)
    return task.delivery.but(released=released[-_RELEASES_KEPT:])
