"""The text of notifications."""

from nightcrew.core.state.run import Notice, Run
from nightcrew.core.state.task import Task
from nightcrew.core.text import one_line
from nightcrew.journal.store import Journal
from nightcrew.views.links import request_path, run_argument, run_path, task_path
from nightcrew.views.metrics.alerts import alerts_of
from nightcrew.views.report.report import headline

_TASKS_NAMED = 20
_ALERTS_NAMED = 3


def compose(journal: Journal, run: Run, notice: Notice, page: str | None) -> tuple[str, str]:
    """A title and a body. With the `page`'s public URL, the body ends in a link."""
    title, see = f"nightcrew: {one_line(run.id)}", f"nightcrew report {run_argument(run)}"
    match notice.about:
        case "request":
            asked = run.requests[notice.subject].opened
            what, path = f"has a {asked.about} request", request_path(asked.id)
            guess = asked.question.guess if asked.question else ""
            going_on = [f"It goes on with this guess: {one_line(guess, 200)}"] if guess else []
            lines = [one_line(asked.summary, 500), *going_on, f"nightcrew inbox {asked.id}"]
        case "shelf":
            reason = run.tasks[notice.subject].reason or "It has since been retried."
            what, path = f"shelved {notice.subject}", task_path(run.id, notice.subject)
            lines = [one_line(reason, 500), see]
        case "usage_limit":
            what, path = "has met a usage limit", run_path(run.id)
            lines = [notice.subject, f"nightcrew status {run_argument(run)}"]
        case "end":
            tasks = [_outcome(task) for task in run.backlog[:_TASKS_NAMED]]
            tasks += [f"and {more:,} more"] if (more := len(run.backlog) - len(tasks)) else []
            alerts = [alert.summary for alert in alerts_of(journal, run)][:_ALERTS_NAMED]
            what = "has finished" if run.finished else "is following its pull requests"
            path = run_path(run.id)
            lines = [headline(run), *tasks, *alerts, see]
    return f"{title} {what}", "\n".join([*lines, page + path] if page else lines)


def _outcome(task: Task) -> str:
    return f"{task.id}: {task.status}" + (f": {one_line(task.answer, 200)}" if task.answer else "")
