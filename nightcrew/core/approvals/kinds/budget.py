"""`budget`: a budget has run out. Approving adds to it."""

from nightcrew.core.approvals.commands import Reject, TopUp
from nightcrew.core.approvals.kinds.protocol import Answer, Kind
from nightcrew.core.approvals.requests import approved, block, declined, new_request
from nightcrew.core.errors import BadInput
from nightcrew.core.limits.budgets import account, describe_shortfall, suggested_top_up, with_more
from nightcrew.core.settings import Allowance
from nightcrew.core.state.events import Event, RequestOpened, TaskDeclined, ToppedUp
from nightcrew.core.state.evidence import Shortfall
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task


class Budget(Kind):
    withdrawn_on_resume = True

    def answers(self, request: RequestOpened) -> dict[Answer, str]:
        more, scope = suggested_top_up(request.shortfalls), request.shortfalls[0].scope
        return {
            "approve": f"go on{with_more(more)}",
            "top-up": f"add this or any other amount to the {scope}'s budget, and go on",
            "reload": "go on with a cheaper model, or a new budget",
            "reject": "save the work on a partial branch, and shelve the task",
        }

    def on_approve(self, run: Run, request: RequestOpened) -> list[Event]:
        return [_grant(request, suggested_top_up(request.shortfalls))]

    def on_reject(self, run: Run, request: RequestOpened, reject: Reject) -> list[Event]:
        return declined(run, request, reject)


def ask_for_budget(
    run: Run, task: Task, day: str, shortfalls: tuple[Shortfall, ...]
) -> list[Event]:
    """Block the task on its widest shortfall, which is the one that others will share."""
    widest = shortfalls[-1]
    subject = account(widest.scope, task.spec.id, day)
    shared = tuple(short for short in shortfalls if short.scope == widest.scope)
    summary = " ".join(map(describe_shortfall, shared))
    if subject in run.declined:
        return [TaskDeclined(task=task.id, reason=f"{summary} More was declined.")]
    owner = task.spec.id if widest.scope == "task" else None
    request = new_request(run, "budget", owner, subject, summary)
    return block(run, task, request.but(shortfalls=shared))


def top_up_request(request: RequestOpened, top_up: TopUp) -> list[Event]:
    """Raise the one budget that the request names, and answer no other request."""
    if request.about != "budget":
        raise BadInput(f"Request {request.id} does not ask for a top-up: {request.summary}")
    return [_grant(request, top_up.amount), approved(request, top_up.by)]


def top_up_run(run: Run, top_up: TopUp) -> list[Event]:
    """Raise the run's budget, and each narrower or wider one that has run out of the same."""
    asking = [request for request in run.open_requests if request.about == "budget"]
    helped = [request for request in asking if _helps(top_up.amount, request)]
    if asking and not helped:
        raise BadInput(f"That would not help. {asking[0].summary}")
    accounts = dict.fromkeys(["run", *(request.subject for request in helped)])
    return [
        *(ToppedUp(account=account, amount=top_up.amount) for account in accounts),
        *(approved(request, top_up.by) for request in helped),
    ]


def _grant(request: RequestOpened, amount: Allowance) -> ToppedUp:
    if not _helps(amount, request):
        raise BadInput(f"That would not help. {request.summary}")
    return ToppedUp(account=request.subject, amount=amount)


def _helps(amount: Allowance, request: RequestOpened) -> bool:
    return any(amount.given.get(short.measure) for short in request.shortfalls)
