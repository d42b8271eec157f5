"""The one command that moves a shelved task on, chosen from why it was shelved.

The journal keeps the cause as a sentence. Only its start is read, which the harness wrote itself.
"""

import re
from typing import Literal, NamedTuple

from nightcrew.core.limits.budgets import limit, suggested_top_up, with_more
from nightcrew.core.limits.resources import remedy
from nightcrew.core.planning.dependencies import failed_predecessor
from nightcrew.core.settings import Allowance
from nightcrew.core.state.run import Run
from nightcrew.core.state.task import Task
from nightcrew.views.links import run_argument

Way = Literal["retry", "steer", "reload", "top-up"]

_WAYS: list[tuple[str, Way, str]] = [
    ("The coder gave up", "steer", "give the coder what it lacked"),
    ("Rejected for good", "steer", "say what you want instead"),
    ("The (coder|review) stalled", "steer", "tell the coder how to go on"),
    ("The coder's model refused", "steer", "put the task in other words"),
    ("(Not accepted|Its answer was not accepted) in", "retry", "give it as many rounds again"),
    ("The task timed out", "retry", "give it as much time again"),
    ("The tests timed out", "reload", "raise timeouts.test"),
    ("One request holds", "reload", "raise limits.tokens_per_minute"),
    (
        "The brief and the system prompt alone|Even a short summary",
        "reload",
        "shorten the brief, or raise model.context_window or limits.context_tokens",
    ),
    (r"The \w+'s model refused", "reload", "name another model"),
    ("`setup` timed out", "reload", "raise timeouts.setup"),
    ("`setup` ", "reload", "mend `setup`"),
    ("The (approved change could not|change is in|branch )", "retry", "once the way is clear"),
    ("", "retry", "once the cause is mended; add --reload-config if that took a setting"),
]


class NextStep(NamedTuple):
    way: Way
    task: str
    """The one that the command names. It is another if that must come back first."""
    command: str
    purpose: str


def amount_options(amount: Allowance) -> str:
    return " ".join(f"--{name.replace('_', '-')} {n:.15g}" for name, n in amount.given.items())


def next_step(run: Run, task: Task) -> NextStep | None:
    """None unless the task is on the shelf, and can come back."""
    if task.status != "shelved" or task.writes_tests or run.pruned:
        return None
    blocked, reason = task, task.reason or ""
    while earlier := failed_predecessor(run, task):
        task = earlier
    if task is not blocked:
        step = next_step(run, task) or _step(run, task, "retry", "bring it back")
        return step._replace(purpose=f"{blocked.id} is after {task.id}: {step.purpose}")
    if budget := re.match(r"The (\w+)'s budget has run out", reason):
        return _after_budget(run, task, budget[1])
    if stopped := re.match(r"(`setup`|On the base commit, `\w+`) was stopped [^)]*\)", reason):
        return _step(run, task, "reload", str(remedy(stopped[0])))
    ways = ((way, purpose) for start, way, purpose in _WAYS if re.match(start, reason))
    return _step(run, task, *next(ways))


def _after_budget(run: Run, task: Task, scope: str) -> NextStep:
    declined = [
        request.opened.shortfalls
        for request in run.requests.values()
        if request.opened.about == "budget" and request.opened.task in (None, task.id)
        if request.opened.shortfalls[0].scope == scope
    ]
    short = [
        each
        for each in (declined[-1] if declined else ())
        if limit(run, each.scope, each.measure, task.id) <= each.limit
    ]
    if not short:
        return _step(run, task, "retry", "the budget has been raised since")
    if scope != "run" and (run.fork or not run.pins.source):
        return _step(run, task, "retry", "get the request for more again, and approve it")
    if scope != "run":  # A top-up reaches such a budget only through an open request.
        keys = " and ".join(f"budget.{scope}.{each.measure}" for each in short)
        return _step(run, task, "reload", f"raise {keys}")
    more, retry = suggested_top_up(short), _step(run, task, "retry", "").command
    commands = [f"nightcrew top-up {run_argument(run)} {amount_options(more)}", retry]
    # A finished run takes no top-up, so the retry must reopen it first.
    command = " && ".join(reversed(commands) if run.finished else commands)
    return NextStep("top-up", task.id, command, f"go on{with_more(more)}")


def _step(run: Run, task: Task, way: Way, purpose: str) -> NextStep:
    target = f"{run_argument(run)} {task.id}"
    if way == "steer":
        return NextStep(way, task.id, f'nightcrew steer {target} "..."', purpose)
    if way == "retry":
        return NextStep(way, task.id, f"nightcrew retry {target}", purpose)
    if run.fork:
        return _step(run, task, "retry", "try again; a fork's settings cannot change")
    options = "--reload-config" + ("" if run.pins.source else " --config FILE")
    return NextStep(way, task.id, f"nightcrew retry {target} {options}", f"first {purpose}")
